"""What each back end can do. Other code asks this, and never compares back ends' names."""

from typing import Final, Literal, NamedTuple


class Capabilities(NamedTuple):
    works_on_copies: bool = False  # files are copied in and back, not shared with the host
    has_own_root: bool = False  # by default; the others show the host's programs
    takes_probes: bool = False  # commands run on the host's kernel, where a user's probe sees them
    runs_in_system_mode: bool = True
    snapshots_need_root: bool = False
    has_own_users: bool = False  # its own kernel checks their rights
    link: Literal["veth", "tap"] = "veth"  # to the gateway


# A back end `name` is the class `Name` in sandtrail_runner/backends/name.py or name/backend.py.
BACKENDS: Final = {
    "gvisor": Capabilities(snapshots_need_root=True, has_own_users=True),
    "bubblewrap": Capabilities(takes_probes=True),
    "firecracker": Capabilities(
        works_on_copies=True, has_own_root=True, runs_in_system_mode=False, link="tap"
    ),
}
DEFAULT_BACKEND: Final = next(iter(BACKENDS))
