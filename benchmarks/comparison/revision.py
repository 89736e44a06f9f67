"""Installs a git revision beside the checkout, sharing only the checkout's dependencies."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
BUILT = CHECKOUT / ".tools/revisions"


def git(*words: str) -> bytes:
    return subprocess.check_output(["git", "-C", CHECKOUT, *words])


def installed(revision: str) -> Path:
    """Its virtual environment, which is kept for the next run."""
    try:
        named = git("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")
    except subprocess.CalledProcessError:
        sys.exit(f"git has no revision {revision}; fetch it, or name another with --against")
    folder = BUILT / (commit := named.decode().strip())
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    shared = packages / "dependencies.pth"
    if not shared.exists():
        print(f"building {revision} in {folder}", file=sys.stderr)
        _build(commit, folder)
    # Last, as pip must not see the checkout's Sandtrail. Python adds the folder to its path but
    # runs none of its .pth files, one of which would lead back to the checkout.
    shared.write_text(sysconfig.get_path("purelib") + "\n")
    return folder


def _build(commit: str, folder: Path) -> None:
    venv.create(folder, clear=True, symlinks=True)
    (source := folder / "source").mkdir()
    subprocess.run(["tar", "-xC", source], input=git("archive", commit), check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    if subprocess.run([*pip, "install", "--quiet", "--no-deps", source]).returncode:
        sys.exit(f"{commit} cannot be built; pip says why above")
    shutil.rmtree(source)
