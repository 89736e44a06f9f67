"""The command `restore`."""

import argparse
import contextlib
import functools
import io
import os
import re
import sqlite3
import stat
import sys
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO, Final

from sandtrail.changes.host_tree import HostTree, Place
from sandtrail.changes.restore.applying import Applier
from sandtrail.changes.restore.databases import database_of
from sandtrail.changes.restore.draft_tree import DraftTree, OpenSaved
from sandtrail.changes.restore.history import History
from sandtrail.changes.restore.planning import Step, plan
from sandtrail.changes.selection import Saved
from sandtrail.cli import output
from sandtrail.cli.arguments import CALL, OPTIONAL_PATH, REF, switch, takes
from sandtrail.home.layout import Home
from sandtrail.model.changes import Change, Located
from sandtrail.model.errors import NotFoundError, SandtrailError, describe
from sandtrail.model.events import WORKSPACE, is_within
from sandtrail.model.records import SandboxRecord
from sandtrail.model.text import count, decode, printable
from sandtrail.protocol import control
from sandtrail.protocol.client import ask
from sandtrail.sdk.client import Client

_MANY: Final = 20  # lines alike in one folder, from which on they are folded
_Line = tuple[str, Place, str]


@takes(
    REF,
    OPTIONAL_PATH,
    CALL,
    switch("-y --yes", "do not stop at the preview"),
    switch("--force", "overwrite later edits too"),
    switch("--keep-new", "leave the files that it created"),
    switch("--undo", "take back the last restore"),
)
def restore(arguments: argparse.Namespace) -> int:
    if arguments.undo and (arguments.call or arguments.keep_new):
        raise SandtrailError("--undo takes back the last restore; drop --call and --keep-new")
    home, client = Home.open(), Client()
    sandboxes = client.originals(arguments.ref, "sandboxes").sandboxes
    _bring_up_to_date(home, sandboxes)
    wanted = _paths_on_the_host(arguments.path, sandboxes[0]) if arguments.path else None
    with contextlib.closing(Saved(home)) as saved:
        history = History(home, saved.contents, sandboxes[0].id)
        open_saved: OpenSaved = saved.open
        undone, missing = None, list[str]()
        if arguments.undo:
            if not (last := history.last()):
                raise SandtrailError(f"no restore of {arguments.ref} is there to undo")
            undone, changes = last
        else:
            detail = "contents" if home.system else "changes"
            found = client.originals(arguments.ref, detail, arguments.call, wanted)
            changes, missing = found.changes, found.missing
            if home.system:
                open_saved = functools.partial(_open_sent, found.contents)
            else:
                saved.read_logs_of(sandboxes)
        tree = DraftTree(HostTree(unlocks=True), open_saved)
        chosen = list(_placed([c for c in changes if c.is_chosen], open_saved))
        others = list(_placed([c for c in changes if not c.is_chosen], open_saved))
        only = _places_at(wanted, chosen) if wanted else None
        if wanted and not only:
            raise SandtrailError(f"it changed nothing at {arguments.path}; see its `diff`")
        steps = plan(tree, chosen, others, only, force=arguments.force, keep_new=arguments.keep_new)
        _print(_lines(tree, steps), sandboxes[0].workspace)
        for reason in missing:
            output.say(reason)
        if steps and not (arguments.yes or _is_confirmed(len(steps))):
            output.say("that was a preview, and nothing was written; add --yes to restore")
            return 1
        failed = _apply(tree, steps, history, arguments) if steps else {}
        _print([("skip", *item) for item in failed.items()], sandboxes[0].workspace)
        left = len(tree.left) + len(failed)
        if undone and not (left or wanted):
            undone.unlink()
    words = f"restored {count(len(steps) - len(failed), 'path')}" if steps else "nothing to restore"
    words += f", and left {left:,}" * bool(left)
    again = f"; `sandtrail restore {arguments.ref} --undo` takes that back"
    output.say(words + again * (len(steps) > len(failed)))
    return 1 if left or missing else 0


def _bring_up_to_date(home: Home, sandboxes: list[SandboxRecord]) -> None:
    for sandbox in sandboxes:
        is_here = home.system or home.journal_of(sandbox.id).exists()
        if not is_here or home.key_of_imported(sandbox.id).exists():
            raise SandtrailError(f"{sandbox.name} ran elsewhere; restore it where it ran")
        if sandbox.state == "running" and sandbox.keeps_changes:
            with contextlib.suppress(NotFoundError):  # it has just ended
                ask(home, sandbox.id, control.Sync())


def _open_sent(contents: dict[str, bytes], digest: str) -> BinaryIO | None:
    return io.BytesIO(contents[digest]) if digest in contents else None


def _paths_on_the_host(path: str, sandbox: SandboxRecord) -> list[str]:
    """The host's paths for one that is spelled as on the host or as in the sandbox."""
    if not os.path.isabs(path):
        roots = (sandbox.workspace, *sandbox.mounts.values())
        is_inside = any(is_within(os.getcwd(), root) for root in roots)
        return [os.path.normpath(os.path.join(os.getcwd() if is_inside else roots[0], path))]
    path, places = os.path.normpath(path), {WORKSPACE: sandbox.workspace} | sandbox.mounts
    moved = (
        source + path[len(place) :] for place, source in places.items() if is_within(path, place)
    )
    return [path, *moved]


def _placed(changes: list[Located], open_saved: OpenSaved) -> Iterator[tuple[Place, Change]]:
    if gone := [root for root in {c.root for c in changes} if not os.path.isdir(root)]:
        raise SandtrailError(f"{gone[0]} is gone; make that folder, or put it back")
    for located in changes:
        place, change = Place(located.root, located.change.raw_path), located.change
        if change.secret_path and (file := open_saved(change.secret_path)):
            with file:
                place = Place(located.root, file.read())
        yield place, change


def _places_at(paths: list[str], changes: list[tuple[Place, Change]]) -> set[Place]:
    """A database brings its logs along."""
    databases = {str(database_of(Place("", os.fsencode(path[1:])))) for path in paths}
    return {
        place
        for place, _ in changes
        if any(is_within(str(place), path) for path in paths)
        or str(database_of(place)) in databases
    }


def _apply(
    tree: DraftTree, steps: list[Step], history: History, arguments: argparse.Namespace
) -> dict[Place, str]:
    applier = Applier(tree, keeps_times=arguments.undo)
    try:
        history.begin(tree, steps)
    except (OSError, sqlite3.Error) as error:
        if not arguments.force:
            raise SandtrailError(
                f"cannot save what would be replaced ({describe(error)}), so nothing was restored; "
                "--force goes ahead without that"
            ) from error
        applier.apply(steps)
        return applier.failed
    try:
        applier.apply(steps)
    except SandtrailError:
        applier.failed = {step.place: "" for step in steps}
        raise
    finally:
        history.end(tree, applier.failed)
    return applier.failed


def _lines(tree: DraftTree, steps: list[Step]) -> list[_Line]:
    lines = [("keep", place, why) for place, why in tree.kept.items() if why]
    lines += (("skip", place, why) for place, why in tree.left.items())
    for step in steps:
        node = step.wanted
        if not (node and step.found):
            lines.append(
                ("restore", step.place, "deleted") if node else ("remove", step.place, "created")
            )
        elif node.text is not None:
            lines.append(("merge", step.place, "changed; the edits that are not its own stay"))
        elif step.is_in_place and not node.is_rewritten:
            lines.append(("restore", step.place, f"mode {stat.S_IMODE(node.version.mode):o}"))
        else:
            lines.append(("restore", step.place, "changed"))
    return lines


def _print(lines: list[_Line], workspace: str) -> None:
    def top_of(place: Place) -> Place:
        objects = re.match(rb"(.*/)?\.git/objects(?=/)", place.path)
        return Place(place.root, objects[0] if objects else place.path.partition(b"/")[0])

    def name_of(place: Place) -> str:
        return (decode(place.path) or ".") if place.root == workspace else str(place)

    alike = Counter((verb, top_of(place), why) for verb, place, why in lines)
    for verb, place, why in sorted(lines, key=lambda line: (line[0] == "skip", line[1])):
        key = (verb, top_of(place), why)
        if 0 < alike[key] < (2 if key[1].name == b"objects" else _MANY):
            print(printable(f"{verb:<8} {name_of(place)} ({why})"))
        elif number := alike.pop(key, 0):
            print(printable(f"{verb:<8} {number:,} paths in {name_of(top_of(place))}/ ({why})"))
    sys.stdout.flush()


def _is_confirmed(paths: int) -> bool:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return False
    print(f"Restore {count(paths, 'path')}? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
