"""Commands that hand records to others, and check them: export, verify and key."""

import argparse
import contextlib
import filecmp
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from sandtrail.cli import output
from sandtrail.cli.arguments import JSON, KEY, REF, argument, choice, takes
from sandtrail.cli.reading import new_client
from sandtrail.evidence import bundle, ocsf, verification
from sandtrail.evidence.verification import Result, summary
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import json_line, printable
from sandtrail.record import journal, seals
from sandtrail.sdk.client import Client


@takes()
def key(arguments: argparse.Namespace) -> int:
    sys.stdout.write(seals.as_pem(_own_key(Home.open())))
    return 0


@takes(
    REF,
    choice("--format", ("bundle", "jsonl", "ocsf", "html"), default="bundle"),
    argument("-o --output FILE", "- is stdout", required=True),
)
def export(arguments: argparse.Namespace) -> int:
    client = new_client()
    account = client.account(arguments.ref)
    with _writing(arguments.output) as file:
        if arguments.format in ("bundle", "html"):
            client.export(account.ref, arguments.format, file)
        else:
            is_ocsf = arguments.format == "ocsf"
            sandboxes = {sandbox.id: sandbox for sandbox in account.sandboxes}
            for event in client.events(arguments.ref):
                origin = sandboxes.get(event.sandbox_id or "")
                file.write(json_line(ocsf.of_event(event, origin) if is_ocsf else event.to_dict()))
            for finding in account.findings if is_ocsf else ():
                file.write(json_line(ocsf.of_finding(finding)))
    if not account.complete:
        output.say("the record is incomplete; `sandtrail show` says why")
    return 0


@contextlib.contextmanager
def _writing(name: str) -> Iterator[BinaryIO]:
    """A file that appears only when it is whole."""
    if name == "-" or (os.path.exists(name) and not os.path.isfile(name)):
        with open(1 if name == "-" else name, "wb", closefd=name != "-") as stream:
            yield stream
        return
    draft = Path(f"{name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            yield file
        draft.rename(name)
    finally:
        draft.unlink(missing_ok=True)


@takes(argument("ref REF_OR_FILE"), JSON, KEY)
def verify(arguments: argparse.Namespace) -> int:
    home, subject = Home.open(), Path(arguments.ref)
    given = seals.read_public_key(Path(arguments.key)) if arguments.key else None
    if subject.suffix == journal.SUFFIX and subject.is_file():
        results = [_check_file(subject, given or _own_key(home))]
    elif subject.is_file() and (bundle.is_bundle(subject) or not _is_on_record(home, subject)):
        with bundle.open_bundle(subject) as opened:
            results = _check_bundle(opened, subject.name, home, given)
    else:
        checks = new_client().verify(arguments.ref, given)
        results = [(check.subject, check.intact, check.details) for check in checks]
    is_intact = all(intact for _, intact, _ in results)
    if arguments.json:
        rows = [dict(zip(("subject", "intact", "details"), r, strict=True)) for r in results]
        output.print_json({"intact": is_intact, "checks": rows})
    else:
        print("intact" if is_intact else "NOT INTACT")
        output.print_lines(printable(f"{name}: {details}") for name, _, details in results)
    return 0 if is_intact else 1


def _is_on_record(home: Home, name: Path) -> bool:
    has_records = bool(home.system) or any(home.journals.iterdir())  # or no daemon need start
    return has_records and str(name) in {s.name for s in new_client().sandboxes(1_000_000)}


def _own_key(home: Home) -> str:
    return Client().describe().key if home.system else seals.Signer(home).public_key


def _check_file(path: Path, trusted: str) -> Result:
    found = verification.examine(path)
    if found.problem or found.keys != {trusted}:
        return path.name, False, found.problem or "it is not sealed with that key; give --key"
    return path.name, found.is_finished, summary(found, "its end is missing")


def _check_bundle(opened: bundle.Opened, name: str, home: Home, given: str | None) -> list[Result]:
    if opened.problem:
        return [(name, False, opened.problem)]
    signer = seals.short_name(opened.key)
    if not given and opened.key != _own_key(home):
        raise SandtrailError(
            f"{name} is signed with another home's key ({signer}); "
            "give --key with what `sandtrail key` prints there"
        )
    if given and opened.key != given:
        return [(name, False, f"it is signed with another key ({signer})")]
    unfinished = "INCOMPLETE: it had crashed, or was running, when it was exported"
    return [(name, True, f"signed with the key {signer}")] + [
        (sandbox_id, True, summary(found, unfinished))
        for sandbox_id, found in opened.journals.items()
    ]


def import_bundle(path: Path, key_file: str | None) -> None:
    home, given = Home.open(), seals.read_public_key(Path(key_file)) if key_file else None
    if home.system:
        raise SandtrailError(
            "the system's daemon takes no bundles; set SANDTRAIL_HOME to a new home"
        )
    with bundle.open_bundle(path) as opened:
        _, is_intact, details = _check_bundle(opened, path.name, home, given)[0]
        if not is_intact:
            raise SandtrailError(f"{path.name} was not imported, because {details}")
        files = {f: home.path / f.relative_to(opened.folder) for f in opened.folder.glob("*/*")}
        for source, place in files.items():
            if place.exists() and not filecmp.cmp(source, place, shallow=False):
                raise SandtrailError(
                    f"this home has another version of {source.stem}; use a new one"
                )
        for source, place in files.items():
            with source.open("rb") as original, home.owner.acting():
                if place.exists():
                    continue
                if found := opened.journals.get(source.stem):
                    home.key_of_imported(source.stem).write_text(min(found.keys, default=""))
                with _writing(str(place)) as copy:
                    shutil.copyfileobj(original, copy)
        for sandbox_id in opened.journals:
            output.say(f"imported; `sandtrail show {sandbox_id}` shows it")
