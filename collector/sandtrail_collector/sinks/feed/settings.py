"""The feed's settings, checked."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Final

from sandtrail.home.config import Config
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import ALL_KINDS, Event
from sandtrail.options.checks import parse_size
from sandtrail.summary import noise
from sandtrail_collector.query.event_filter import expand_kinds
from sandtrail_collector.sinks.feed.endpoint import Endpoint
from sandtrail_collector.sinks.feed.folder import Folder

_MIN_FILE_BYTES: Final = 4096


def selection_of(config: Config) -> Callable[[Event], bool]:
    """The test for which events are sent. Gaps always are."""
    try:
        kinds = frozenset(expand_kinds(config.feed_kinds) or ALL_KINDS)
    except SandtrailError as error:
        raise SandtrailError(f"feed_kinds: {error}") from error
    return lambda event: (
        event.kind == "gap"
        or (event.kind in kinds and (config.feed_noise or not noise.is_noise(event)))
    )


def destination_of(config: Config) -> Endpoint | Folder:
    if (file_bytes := parse_size(config.feed_file_size, "feed_file_size")) < _MIN_FILE_BYTES:
        raise SandtrailError(f"feed_file_size must be 4K or more, not {config.feed_file_size}")
    if "://" in (place := config.feed or ""):
        return Endpoint(place, config.feed_authorization)
    return Folder(Path(os.path.expanduser(place)), file_bytes, config.feed_files)
