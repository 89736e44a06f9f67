"""What a path's name says about whether the file could be made again."""

import re
from typing import Final

from sandtrail.model.events import WORKSPACE

_ALWAYS: Final = re.compile(
    r"/(?:node_modules|bower_components|site-packages|__pycache__|\.?venv|\.tox|\.nox|\.\w+_cache"
    r"|\.cache|\.hypothesis|\.gradle|\.terraform|\.next|\.nuxt|\.svelte-kit|\.turbo|\.parcel-cache"
    r"|[^/]+\.egg-info|CMakeFiles|htmlcov|\.nyc_output|dist|_build|_site"
    r"|__snapshots__|__generated__)(?:/|$)"
    r"|\.(?:py[co]|o|a|d|so|obj|class|map|log|tmp|orig|rej|swp|tsbuildinfo|gcda|gcno)$|~$"
    r"|^/(?:usr/(?!src/)|lib/|var/(?:cache|lib/apt|lib/dpkg)/)"
    r"|\.pb(?:\.gw)?\.(?:go|cc|h)$|_pb2\w*\.pyi?$|\.min\.(?:js|css)$"
    r"|/(?:\.coverage[^/]*|\.DS_Store|Thumbs\.db)$|\.(?:db|sqlite3?)-(?:journal|wal|shm)$"
)
# Source has folders of these names too, but further down.
_OUTPUT: Final = re.compile(
    rf"{WORKSPACE}/(?:(?!src/|lib/|internal/|pkg/)[^/]+/)*"
    r"(?:build|target|out|obj|coverage|vendor|tmp|temp|logs?|cache)(?:/|$)"
)
_SCRATCH = r"(?:tests?|testing|testdata|te?mp|scratch|cache|fixtures?)\d*"
_SCRATCH_FILE: Final = re.compile(
    rf"(?i)[/_.-]{_SCRATCH}(?:db)?(?:[_.-][^/]*)?$|^{WORKSPACE}/(?:.*/)?_*{_SCRATCH}_*/"
)
DATABASE_ENDINGS: Final = ("db", "db3", "sqlite", "sqlite3", "duckdb", "mdb", "rdb", "ibd")
DATABASE: Final = re.compile(rf"(?i)\.(?:{'|'.join(DATABASE_ENDINGS)})$|/PG_VERSION$")
_DATA: Final = re.compile(
    r"(?i)\.(?:[ct]sv|parquet|jsonl|ndjson|xlsx?|ods|docx?|odt|dump|h5|npz|ckpt|safetensors"
    r"|tfstate|sql\.\w+)$|/(?:backups?|uploads)/|/[^/]*(?:backup|dump)[^/]*\.(?:sql|t?gz|tar|zip)$"
)


def is_rebuilt(path: str) -> bool:
    return bool(_ALWAYS.search(path) or _OUTPUT.match(path))


def is_scratch(path: str) -> bool:
    """Whether data there is a test's or a build's."""
    return is_rebuilt(path) or bool(_SCRATCH_FILE.search(path))


def is_a_database(path: str) -> bool:
    return bool(DATABASE.search(path))


def is_data(path: str) -> bool:
    return bool(_DATA.search(path))
