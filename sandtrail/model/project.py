"""What a sandbox gets of the machine around its workspace. All of it is at its own path."""

from typing import Final, Literal

import msgspec

MAX_LENT_PATHS: Final = 300
# uv deletes an environment whose Python it cannot find, unless it is given another.
WITHOUT_THE_VENV: Final = {"UV_PROJECT_ENVIRONMENT": "/tmp/venv"}
# A layered folder can be written in the sandbox, and the writes end with it.
Access = Literal["read-only", "layered", "writable"]


class Checkout(msgspec.Struct, frozen=True):
    """The work tree of which the workspace is a subfolder."""

    top: str
    git_dir: str


class Loan(msgspec.Struct):
    """One toolchain, or the repository. A system policy permits all of it or none."""

    name: str
    paths: dict[str, Access] = {}
    hidden: list[str] = []  # settings within those paths, which may hold a token
    links: dict[str, str] = {}  # the symlinks that lead to them, and their text
    folders: list[str] = []  # empty and writable, for a tool's lock files
    files: dict[str, str] = {}  # settings written for the sandbox, and their text
    env: dict[str, str] = {}
    checkout: Checkout | None = None

    def close(self) -> None:
        """Make it read-only, so that no write in the sandbox reaches the host."""
        self.paths |= {path: "read-only" for path, a in self.paths.items() if a == "writable"}


class Project(msgspec.Struct):
    source: str = ""  # the workspace that it was found for; a snapshot's copy has another
    host_path: str | None = None  # the workspace's second name, and the working directory
    loans: list[Loan] = []
    files: dict[str, str] = {}
    env: dict[str, str] = {}
    guarded: list[str] = []  # a lent repository's records of worktrees, which git must not prune
    search_path: list[str] = []
    unlent_path: list[str] = []  # the rest of the user's PATH, to explain a missing command
    notes: list[str] = []
    venvs_need: list[str] = []  # the Python of each .venv, if that is outside /usr
    repositories: list[str] = []  # the Git folders that were found in the workspace
    is_withheld: bool = False  # from a remote caller, who restores a snapshot that had it

    def lent(self) -> dict[str, Access]:
        return {path: access for loan in self.loans for path, access in loan.paths.items()}

    def names(self) -> list[str]:
        return [loan.name for loan in self.loans if loan.paths]

    def toolchain_prefixes(self) -> tuple[str, ...]:
        loans = (loan for loan in self.loans if loan.name != "git")
        places = {f"{p}/" for loan in loans for p in (*loan.paths, *loan.folders, *loan.links)}
        # A scratch folder may hold the workspace's neighbours, as an environment at its top does.
        return tuple(place for place in places if not self.source.startswith(place))

    def withdraw(self, loan: Loan) -> None:
        self.loans.remove(loan)
        self.guarded = [p for p in self.guarded if not p.startswith(tuple(loan.paths))]
        if any(python.startswith(tuple(loan.paths)) for python in self.venvs_need):
            self.env |= WITHOUT_THE_VENV
