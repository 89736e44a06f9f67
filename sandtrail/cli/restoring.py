"""The command `restore`."""

import argparse
import contextlib
import functools
import io
import os
import sqlite3
import sys
from typing import BinaryIO

from sandtrail.changes.host_tree import HostTree, Place
from sandtrail.changes.restore.applying import Applier
from sandtrail.changes.restore.databases import database_of
from sandtrail.changes.restore.draft_tree import DraftTree, OpenSaved
from sandtrail.changes.restore.history import History
from sandtrail.changes.restore.planning import Step, plan
from sandtrail.changes.restore.preview import Line, folded, lines_of, placed
from sandtrail.changes.selection import Saved
from sandtrail.cli import output
from sandtrail.cli.arguments import CALL, OPTIONAL_PATH, REF, switch, takes
from sandtrail.home.layout import Home
from sandtrail.model.changes import Change
from sandtrail.model.errors import NotFoundError, SandtrailError, describe
from sandtrail.model.events import WORKSPACE, is_within
from sandtrail.model.records import SandboxRecord
from sandtrail.model.text import count, printable
from sandtrail.protocol import control
from sandtrail.protocol.client import ask
from sandtrail.sdk.client import Client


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
        chosen = list(placed([c for c in changes if c.is_chosen], open_saved))
        others = list(placed([c for c in changes if not c.is_chosen], open_saved))
        only = _places_at(wanted, chosen) if wanted else None
        if wanted and not only:
            raise SandtrailError(f"it changed nothing at {arguments.path}; see its `diff`")
        steps = plan(tree, chosen, others, only, force=arguments.force, keep_new=arguments.keep_new)
        _print(lines_of(tree, steps), sandboxes[0].workspace)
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


def _print(lines: list[Line], workspace: str) -> None:
    for verb, name, why in folded(lines, workspace):
        print(printable(f"{verb:<8} {name} ({why})"))
    sys.stdout.flush()


def _is_confirmed(paths: int) -> bool:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return False
    print(f"Restore {count(paths, 'path')}? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
