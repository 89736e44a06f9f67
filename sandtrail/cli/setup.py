"""Gets a runsc that works, and says what else is missing."""

import argparse
import os
import shutil
import tempfile
from pathlib import Path
from typing import Final

import msgspec

from sandtrail.cli import output
from sandtrail.cli.arguments import takes
from sandtrail.cli.doctor import examine_sandboxes, try_backend
from sandtrail.cli.installing import debian, upstream
from sandtrail.home.config import Config, load_config
from sandtrail.home.layout import Home
from sandtrail.home.spawning import own_runsc_folders
from sandtrail.model.errors import SandtrailError, describe

_RELEASE_VARIABLE: Final = "SANDTRAIL_GVISOR_URL"


@takes()
def setup(arguments: argparse.Namespace) -> int:
    if os.uname().sysname != "Linux":
        raise SandtrailError("sandboxes need Linux; a client of a Linux machine needs no setup")
    home = Home.open()
    config = load_config(home.config)
    findings = list(examine_sandboxes(home, config))
    broken = {subject for subject, status, _ in findings if status == "broken"}
    if broken and not config.runsc:
        try:
            _install(home, config, on_trial="runsc" not in broken)
            findings = list(examine_sandboxes(home, config))
        except SandtrailError as error:
            if "runsc" in broken:
                raise
            output.say(str(error))
    rows = [(status, subject, detail) for subject, status, detail in findings]
    output.print_table([row for row in rows if row[0] != "ok" or row[1] in ("runsc", "gvisor")])
    return 2 if any(status == "broken" for status, _, _ in rows) else 0


def _install(home: Home, config: Config, *, on_trial: bool) -> None:
    """`on_trial`: the present runsc may not be at fault, so only a better one displaces it."""
    folder = _destination(home)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}-") as scratch:
        draft = Path(scratch, "new")
        draft.mkdir()
        _fetch(draft)
        owner = folder.parent.stat()
        for path in (*draft.rglob("*"), draft):
            path.chmod(0o755)
            if not os.geteuid():  # so that under sudo the user can still remove their own folder
                os.chown(path, owner.st_uid, owner.st_gid)
        with_the_draft = msgspec.structs.replace(config, runsc=str(draft / "runsc"))
        if on_trial and try_backend("gvisor", with_the_draft, home)[1] != "ok":
            output.say("that runsc does no better, so it was not kept")
            return
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    output.say(f"installed {folder / 'runsc'}")


def _destination(home: Home) -> Path:
    shared, private = own_runsc_folders(home)
    if os.access(shared.parent, os.W_OK):
        return shared
    if home.system:
        raise SandtrailError(
            "the system's daemon starts your sandboxes; ask root to run `sandtrail setup`"
        )
    output.say(f"{shared.parent} is not yours to write, so only this home will have the runsc")
    return private


def _fetch(folder: Path) -> None:
    url = os.environ.get(_RELEASE_VARIABLE)
    try:
        if not url and debian.is_debian():
            output.say(f"downloading runsc from Debian {debian.SUITE}")
            debian.fetch_runsc(folder)
        else:
            output.say(f"downloading runsc from {url or upstream.RELEASE_URL}")
            upstream.fetch_runsc(url or upstream.RELEASE_URL, folder)
    except (SandtrailError, OSError) as error:
        raise SandtrailError(
            f"cannot get runsc ({describe(error)}); try again, or install gVisor yourself and "
            "point SANDTRAIL_RUNSC at it"
        ) from error
