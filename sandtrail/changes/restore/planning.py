"""Works out what a restore will do, and what it has to leave."""

import contextlib
import os
import stat
from dataclasses import dataclass

import msgspec

from sandtrail.changes.host_tree import Place
from sandtrail.changes.restore import databases
from sandtrail.changes.restore.draft_tree import DraftTree, Node
from sandtrail.changes.restore.repositories import hides_a_packed_ref, keep_repositories_sound
from sandtrail.changes.restore.rewinding import Rewinder
from sandtrail.model.changes import Change, Version
from sandtrail.model.text import decode


@dataclass
class Step:
    place: Place
    found: Version | None
    wanted: Node | None
    is_in_place: bool  # the file that is there stays, with other content or another mode


def plan(
    tree: DraftTree,
    changes: list[tuple[Place, Change]],
    others: list[tuple[Place, Change]],
    only: set[Place] | None,
    *,
    force: bool,
    keep_new: bool,
) -> list[Step]:
    """Undoes `changes` at `only`, or everywhere. `others` are those that stay.

    Folders come before what they hold. `tree` then says what is left and what is kept.
    """
    since_ns = {place: change.time_ns for place, change in reversed(changes)}
    changes = [(place, _as_it_counts(tree, place, change)) for place, change in changes]
    rewinder = Rewinder(tree, changes, force=force)
    rewinder.rewind()
    _leave_what_a_later_call_moved(tree, changes, others)
    if only is not None:
        only = only | (set() if keep_new else rewinder.sources_of(only))
        for place in since_ns.keys() - only:
            del since_ns[place]
            tree.wanted.pop(place, None)
            tree.left.pop(place, None)
    if keep_new:
        _keep_new_files(tree, changes)
    _leave_what_is_lost(tree)
    if not force:
        databases.keep_databases_sound(tree, since_ns)
        keep_repositories_sound(tree, since_ns)
    else:
        databases.remove_stale_logs(tree, since_ns)
    _make_way_for_folders(tree, changes)
    rewinder.leave_what_cannot_go_back()
    _empty_folders_only(tree)
    rewinder.copy_what_also_stays()
    return [
        Step(place, tree.found(place), node, bool(node) and node is tree.disk_node(place))
        for place, node in sorted(tree.wanted.items(), key=lambda item: item[0])
        if tree.changes(place) and not _is_there_already(tree, place, node)
    ]


def _as_it_counts(tree: DraftTree, place: Place, change: Change) -> Change:
    if not (change.number or change.calls):
        return msgspec.structs.replace(change, doubt="no event says that the sandbox changed it")
    if databases.is_shared_memory(tree, place):
        return msgspec.structs.replace(change, after=tree.found(place), doubt=None)
    return change


def _leave_what_a_later_call_moved(
    tree: DraftTree, changes: list[tuple[Place, Change]], others: list[tuple[Place, Change]]
) -> None:
    arrivals = {change.after.stamp: place for place, change in others if change.after}
    for place, last in dict(changes).items():
        stamp = last.after.stamp if last.after else None
        if stamp and not tree.found(place) and (new := arrivals.get(stamp)) and tree.found(new):
            tree.leave(place, f"another call has moved it to {decode(new.path)}; undo that first")


def _keep_new_files(tree: DraftTree, changes: list[tuple[Place, Change]]) -> None:
    for place, first in dict(reversed(changes)).items():
        database = databases.database_of(place)
        is_named_so = database != place and tree.at(database)
        is_a_log = is_named_so and databases.is_a_database(tree, database)
        if not (first.before or is_a_log or hides_a_packed_ref(tree, place)):
            tree.wanted.pop(place, None)
            tree.left.pop(place, None)


def _leave_what_is_lost(tree: DraftTree) -> None:
    for place, node in list(tree.wanted.items()):
        if node and node.version.has_content and not node.has_the_disks_content:
            with tree.open(node) or contextlib.nullcontext() as file:
                if not file:
                    why = "its saved content is gone" if node.version.digest else "it was not saved"
                    tree.leave(place, node.version.withheld or why)


def _make_way_for_folders(tree: DraftTree, changes: list[tuple[Place, Change]]) -> None:
    """Plan the missing folders above each file, whoever has removed them."""
    modes = {place: c.after.mode for place, c in changes if c.after and stat.S_ISDIR(c.after.mode)}
    for place, node in sorted(tree.wanted.items(), key=lambda item: item[0]):
        missing, folder = [], place.parent
        while node and folder.path and not tree.at(folder):
            missing.append(folder)
            folder = folder.parent
        if not (node and place.path):
            continue
        if not ((above := tree.at(folder)) and above.is_folder):
            tree.leave(place, "a file or link is where its folder was; move that away")
            continue
        for folder in missing:
            usual = stat.S_IFDIR | 0o700 | node.version.folder_mode & 0o755
            known = tree.disk_node(folder)
            new = Node(Version(modes.get(folder, usual), 0))
            tree.wanted[folder] = known if known and known.is_folder else new


def _empty_folders_only(tree: DraftTree) -> None:
    for place, node in sorted(tree.wanted.items(), key=lambda item: item[0], reverse=True):
        there = tree.disk_node(place)
        if not (there and there.is_folder) or (node and node.is_folder):
            continue
        try:
            names = [name for name, _, _ in tree.host.entries(place)]
        except OSError as error:
            tree.leave(place, os.strerror(error.errno or 0))
            continue
        staying = [child for child in map(place.child, names) if tree.at(child)]
        if staying and node:
            tree.leave(place, "a folder that is not empty is in its place; move that away")
        elif any(child not in tree.left and child not in tree.kept for child in staying):
            tree.keep(place, "it holds files that stay")
        elif staying:
            tree.keep(place, "")


def _is_there_already(tree: DraftTree, place: Place, node: Node | None) -> bool:
    """Whether the disk has it already, as when the run changed it and changed it back."""
    found = tree.found(place)
    if not (node and found) or node.version.mode != found.mode:
        return False
    if node.on_disk or node.text is not None or node.version.links > 1:
        return False
    return tree.holds(tree.disk_node(place), node.version)
