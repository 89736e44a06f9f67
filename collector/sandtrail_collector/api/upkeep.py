"""Routes that hold, prune and reindex records."""

from fastapi import APIRouter

from sandtrail_collector.audit import Audit
from sandtrail_collector.services import Services


def upkeep_routes(services: Services, audit: Audit) -> APIRouter:
    return APIRouter()
