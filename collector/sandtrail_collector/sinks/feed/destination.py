"""What the feed asks of the place that it ships to."""

from collections.abc import Sequence
from typing import Protocol

from sandtrail.model.errors import SandtrailError


class DeliveryError(SandtrailError):
    """The lines may not have arrived. The message holds no credential."""


class RefusedError(DeliveryError):
    """The lines themselves may be the cause, so that others would be taken."""


class TooLargeError(RefusedError):
    """Fewer lines may be taken."""


class Destination(Protocol):
    identity: str  # may hold a credential

    def send(self, lines: Sequence[bytes]) -> None:
        """Return once all have arrived for good, or raise a DeliveryError."""
