"""A SQLite database and its logs go back together or not at all: half of that corrupts it."""

import contextlib
import fcntl
import re
import struct
from typing import Final

from sandtrail.changes.host_tree import Place
from sandtrail.changes.restore.draft_tree import DraftTree

_MAGIC: Final = b"SQLite format 3\0"


def database_of(place: Place) -> Place:
    """The database whose log this is by its name, or else the place itself."""
    return Place(place.root, re.sub(rb"(?<=[^/])-(wal|journal|shm)$", b"", place.path))


def _logs_of(database: Place) -> list[Place]:
    return [Place(database.root, database.path + end) for end in (b"-wal", b"-journal", b"-shm")]


def is_shared_memory(tree: DraftTree, place: Place) -> bool:
    """Whether it is a database's -shm file, which even readers write and SQLite remakes."""
    return place.path.endswith(b"-shm") and is_a_database(tree, database_of(place))


def is_a_database(tree: DraftTree, place: Place) -> bool:
    for node in {tree.disk_node(place), tree.at(place)}:
        with contextlib.suppress(OSError):
            if node and node.version.has_content and (file := tree.open(node)):
                with file:
                    if file.read(len(_MAGIC)) == _MAGIC:
                        return True
    return False


def keep_databases_sound(tree: DraftTree, since_ns: dict[Place, int]) -> None:
    for database in {database_of(place) for place in since_ns}:
        files = [database, *_logs_of(database)]
        rewound = [place for place in files if place in since_ns]
        if not any(map(tree.changes, rewound)) or not is_a_database(tree, database):
            continue
        first_ns = min(since_ns[place] for place in rewound)
        has_moved_on = any(
            place not in since_ns and found.size and found.modified_ns > first_ns
            for place in files[:-1]
            if (found := tree.found(place))
        )
        why = None
        if any(_is_locked(tree, place) for place in files):
            why = "a program has its database open; close that first"
        elif has_moved_on or any(place in tree.left for place in files):
            why = "its database has been written since; --force takes that back too"
        if why:
            for place in list(filter(tree.changes, rewound)):
                tree.leave(place, why)


def remove_stale_logs(tree: DraftTree, rewound: dict[Place, int]) -> None:
    """Remove logs that were written later, which would be replayed into the older database."""
    for place in filter(tree.changes, rewound):
        stale = [log for log in _logs_of(place) if log not in rewound and tree.found(log)]
        if stale and is_a_database(tree, place):
            tree.wanted |= dict.fromkeys(stale)


def _is_locked(tree: DraftTree, place: Place) -> bool:
    found = tree.found(place)
    if not (found and found.size):
        return False
    with contextlib.suppress(OSError), tree.host.open(place) as file:
        question = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
        answer = fcntl.fcntl(file.fileno(), fcntl.F_GETLK, question)
        return bool(struct.unpack_from("h", answer)[0] != fcntl.F_UNLCK)
    return False
