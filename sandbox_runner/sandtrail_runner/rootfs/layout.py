"""What a sandbox sees of the host, and as whom: the same plan for every back end."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Final

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import (
    HOME_IN_SANDBOX,
    INTAKE_PORT,
    TOOLS_IN_SANDBOX,
    WORKSPACE,
    is_within,
    recorded_path,
)
from sandtrail.model.project import Project
from sandtrail.model.text import encode
from sandtrail.options.checks import Mount
from sandtrail.options.sandbox import SandboxOptions
from sandtrail_probes.init_protocol import INIT_PROGRAM
from sandtrail_probes.state.host_files import MountLister
from sandtrail_probes.state.paths import Resolver
from sandtrail_runner.rootfs import packages
from sandtrail_runner.rootfs.agent_files import PROGRAMS, agent_mounts
from sandtrail_runner.rootfs.guest import GuestFiles
from sandtrail_runner.rootfs.host_root import Account, build_host_root, write_etc
from sandtrail_runner.rootfs.project_mounts import ProjectMounts, prepare_checkout, project_mounts

if TYPE_CHECKING:
    from sandtrail_runner.rootfs.checkout import CheckoutCopy

SCRATCH_FOLDERS: Final = ("/tmp", HOME_IN_SANDBOX)  # in memory, and the workload's own
_GUEST_USER: Final = 1000
_DEFAULT_PATH: Final = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_INTAKE_ENV: Final = {
    b"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{INTAKE_PORT}".encode(),
    b"OTEL_EXPORTER_OTLP_PROTOCOL": b"http/protobuf",
}


@dataclass
class Layout:
    root: Path
    binds: list[Mount]  # parents before their children
    uid: int
    gid: int
    env: dict[bytes, bytes]
    host_path: str | None  # all of /workspace is there too
    layers: list[str]  # read-only binds that take passing writes
    links: dict[str, str]
    folders: list[str]  # that anyone may write
    checkout: "CheckoutCopy | None"
    pinned: dict[str, str]  # a bind's source -> what it stands for

    def on_the_host(self, bind: Mount) -> str:
        return self.pinned.get(bind.source, bind.source)

    def second_name_of(self, path: str) -> str:
        """A workspace path as spelled below the host path. Any other path is returned as it is."""
        has_two = self.host_path and is_within(path, WORKSPACE)
        return f"{self.host_path}{path.removeprefix(WORKSPACE)}" if has_two else path

    def second_places(self) -> Iterator[tuple[Mount, str]]:
        """Each bind of the workspace, and its place below the host path."""
        for bind in self.binds:
            if (place := self.second_name_of(bind.destination)) != bind.destination:
                yield bind, place

    def root_links(self) -> dict[str, str]:
        return {
            f"/{entry.name}": os.path.normpath(os.path.join("/", os.readlink(entry)))
            for entry in os.scandir(self.root)
            if entry.is_symlink() and (entry.name + os.readlink(entry)).isascii()
        }


def plan_layout(
    options: SandboxOptions,
    config: Config,
    home: Home,
    live_folder: Path,
    further: list[Mount],
    further_env: dict[bytes, bytes],
) -> Layout:
    """The further mounts and variables are Sandtrail's own, and yield to the user's."""
    asked = [Mount(options.workspace, WORKSPACE), *options.mounts]
    _refuse_unsafe(asked, options, home, live_folder)
    owner, in_a_guest = os.stat(options.workspace), options.capabilities.works_on_copies
    if options.caller:
        uid, gid = options.caller.uid, options.caller.gid
    elif in_a_guest:  # where uid 0 would own the kernel's switches in /proc
        uid, gid = owner.st_uid or _GUEST_USER, owner.st_gid or _GUEST_USER
    else:  # without root, the user's own files appear in the sandbox as uid 0's
        uid, gid = (owner.st_uid, owner.st_gid) if os.geteuid() == 0 else (0, 0)
    checkout = prepare_checkout(options, [*asked[1:], *further], live_folder, uid, gid)
    project, extras = options.project or Project(), project_mounts(options, live_folder)
    further = [*further, *extras.made]
    env = {b"PATH": _DEFAULT_PATH.encode(), b"HOME": HOME_IN_SANDBOX.encode(), b"LANG": b"C.UTF-8"}
    shell = "/bin/sh"
    account = Account(options.account, project.host_path or WORKSPACE) if options.account else None
    if options.agent:
        further = [*further, *agent_mounts(options.agent, home, live_folder, uid, gid)]
        if not options.image and os.path.exists("/bin/bash"):
            shell, env[b"SHELL"] = "/bin/bash", b"/bin/bash"
    if options.image:
        # Their imports would slow every start.
        from sandtrail.options.images.pulling import pin_for_a_caller
        from sandtrail_runner.rootfs.images import image_root

        if options.image_name:  # the owner's own client has pinned it already
            options.image = pin_for_a_caller(options.image, home, options.writable_folders)
        points = [] if in_a_guest else [*asked, *further, *extras.lent]
        root, image_env = image_root(options.image, home, points, live_folder)
        system: list[Mount] = []
        env |= image_env
        _keep_the_images_git_settings(root, extras)
    elif in_a_guest:
        root = GuestFiles(config, home).default_root()
        system = write_etc(live_folder / "etc", uid, gid, account=account)
    else:
        root = live_folder / "root"
        system = build_host_root(root, uid, gid, shell, extras.root_files, account)
        search_path = list(dict.fromkeys([*project.search_path, *_DEFAULT_PATH.split(":")]))
        packages.prepare_packages(root, search_path, list(project.lent()))
        extras.env["PATH"] = ":".join([packages.PROGRAMS, *search_path, packages.FALLBACKS])
        extras.env |= packages.ENV
    env |= {encode(name): encode(value) for name, value in extras.env.items()}
    first = [TOOLS_IN_SANDBOX, *[PROGRAMS] * bool(options.agent)]
    env[b"PATH"] = b":".join([*map(str.encode, first), env[b"PATH"]])
    env |= _INTAKE_ENV if options.intake else {}
    init = Mount(str(INIT_PROGRAM.parent), TOOLS_IN_SANDBOX, read_only=True)
    further = [
        Mount(mount.source, recorded_path(mount.destination, project.host_path), mount.read_only)
        for mount in further
    ]
    binds = {m.destination: m for m in (*system, init, *extras.lent, *further, *asked)}
    for mount in list(binds.values()):  # a guest has copies, which leave the covered paths out
        for cover in _covers(mount, options, home, live_folder, pins=not in_a_guest):
            if cover.read_only or cover.destination not in binds:
                binds[cover.destination] = cover
    ordered = sorted(binds.values(), key=lambda mount: mount.destination.count("/"))
    if options.parent or options.snapshot:
        check_places(options)
    real = ordered
    if options.caller:
        ordered = _pinned(ordered, asked, [*system, init, *further], options, home)
    pinned = {pin.source: mount.source for pin, mount in zip(ordered, real, strict=True)}
    env |= further_env | options.env
    return Layout(
        root, ordered, uid, gid, env, project.host_path, extras.layers, extras.links,
        extras.folders, checkout, pinned,
    )  # fmt: skip


def _keep_the_images_git_settings(root: Path, extras: ProjectMounts) -> None:
    """Append the image's git settings to the user's, so that they win."""
    own = root.resolve() / "etc/gitconfig"
    for mount in extras.made:
        if mount.destination == "/etc/gitconfig" and own.resolve() == own and own.is_file():
            with open(mount.source, "ab") as settings:
                settings.write(own.read_bytes())


def check_places(options: SandboxOptions) -> None:
    """Raise if a mount's source is gone or has become a link, as a sandbox could cause."""
    sources = [mount.source for mount in options.mounts]
    if options.project and not options.project.is_withheld:
        sources += options.project.lent()
    for path in (options.workspace, *itertools.chain(*_covered(options)), *sources):
        if os.path.realpath(path) != path or not os.path.exists(path):
            raise SandtrailError(f"{path} is gone, or has become a link; put it back")


def _pinned(
    binds: list[Mount], asked: list[Mount], own: list[Mount], options: SandboxOptions, home: Home
) -> list[Mount]:
    from sandtrail_runner.host.rights import Pins  # start-up time counts

    assert options.caller
    # The runtime makes mount points as root, and would follow the caller's links to them.
    theirs = [mount.destination for mount in asked]
    theirs += [HOME_IN_SANDBOX, PROGRAMS] * bool(options.agent)
    lent = options.project.lent() if options.project else {}
    for mount in (*asked, *own):
        if any(
            place != mount.destination and is_within(mount.destination, place) for place in theirs
        ):
            raise SandtrailError(f"in system mode, {mount.destination} cannot lie in another mount")
    pins = Pins(home.path / "pins", options.caller)

    def is_sandtrails(mount: Mount) -> bool:
        is_a_cover = mount not in asked and Path(mount.source).name in ("empty", "empty-file")
        return mount in own or (
            is_within(mount.source, str(home.live)) and (is_a_cover or bool(options.parent))
        )

    return [
        mount
        if is_sandtrails(mount)
        else pins.pinned(
            mount, must_own=(mount in asked or mount.source in lent) and not mount.read_only
        )
        for mount in binds
    ]


def mount_in_model(resolver: Resolver, layout: Layout) -> MountLister:
    for folder in ("/sys", *SCRATCH_FOLDERS):
        resolver.tree.mount(resolver.folder_at(folder), None, shared=False)
    for mount in layout.binds:
        place = resolver.mount_point(mount.destination)
        if os.path.isdir(mount.source):
            resolver.tree.mount(place, mount.source, shared=not mount.read_only)
    for folder in layout.folders:
        resolver.folder_at(folder)
    for link, text in layout.links.items():
        resolver.tree.add(
            resolver.folder_at(os.path.dirname(link)), link.rpartition("/")[2], link=text
        )
    add_alias(resolver, layout)
    return lister_of(resolver, layout)


def add_alias(resolver: Resolver, layout: Layout) -> None:
    if layout.host_path:
        place = resolver.mount_point(layout.host_path)
        resolver.tree.mount(place, None, shared=False)
        resolver.tree.alias, resolver.tree.workspace = place, resolver.mount_point(WORKSPACE)


def lister_of(resolver: Resolver, layout: Layout) -> MountLister:
    writable = [m for m in layout.binds if os.path.isdir(m.source) and not m.read_only]
    nodes = [(layout.on_the_host(m), resolver.mount_point(m.destination)) for m in writable]
    return MountLister(resolver.tree, nodes)


def _refuse_unsafe(
    mounts: list[Mount], options: SandboxOptions, home: Home, live_folder: Path
) -> None:
    user_folder = os.path.realpath((options.caller or home.owner).folder)
    destinations = [mount.destination for mount in mounts]
    for mount in mounts:
        if destinations.count(mount.destination) > 1:
            raise SandtrailError(f"two mounts go to {mount.destination}; give each its own place")
        above = Path(mount.source).parent
        is_the_parents = bool(options.parent) and above.parent == home.live
        is_a_workspace = above in (home.workspaces, live_folder) or is_the_parents
        if is_within(mount.source, str(home.path)) and not is_a_workspace:
            raise SandtrailError(
                f"{mount.source} is part of Sandtrail's home, which no sandbox may see; "
                "use another folder, or move SANDTRAIL_HOME"
            )
        for path in (*options.hidden, *([] if mount.read_only else options.read_only)):
            if mount.source != path and is_within(mount.source, path):
                raise SandtrailError(f"mounting {mount.source} would undo the protection of {path}")
        if is_within(user_folder, mount.source) and not options.allow_broad_mount:
            raise SandtrailError(
                f"{mount.source} would show the sandbox your whole home folder; use a project "
                "folder as the workspace, or add --allow-broad-mount"
            )


def _covered(options: SandboxOptions) -> tuple[list[str], list[str]]:
    """The hidden and the read-only paths that get a mount. The guard needs none, but a guest is out
    of its reach, and a snapshot restores only with the mounts that it was taken with."""
    if options.capabilities.works_on_copies or not options.is_guarded:
        return options.hidden, options.read_only
    whole = {options.workspace, *(mount.source for mount in options.mounts)}
    return [*whole.intersection(options.hidden)], [*whole.intersection(options.read_only)]


def _covers(
    mount: Mount, options: SandboxOptions, home: Home, live_folder: Path, *, pins: bool
) -> list[Mount]:
    """Hide Sandtrail's home and the hidden paths, and close the read-only ones. With `pins`, the
    folders that lead to them become mount points too, which the sandbox cannot rename away."""
    is_in_the_home = is_within(mount.source, str(home.path))
    hidden, closed = ([*map(Path, paths)] for paths in _covered(options))
    hidden = [*[home.path] * (pins and not is_in_the_home), *hidden]
    closed = [*hidden, *closed]
    covers, leading = [], []
    for path in closed:
        if not path.is_relative_to(mount.source) or any(p in hidden for p in path.parents):
            continue
        source, inside = path, path.relative_to(mount.source)
        if path in hidden:
            source = live_folder / ("empty" if path.is_dir() else "empty-file")
            source.mkdir(exist_ok=True) if path.is_dir() else source.touch()
        covers.append(Mount(str(source), str(mount.destination / inside), read_only=True))
        leading += [
            Mount(str(mount.source / step), str(mount.destination / step))
            for step in (inside.parents[:-1] if pins and not mount.read_only else [])
            if not any((mount.source / step).is_relative_to(other) for other in closed)
        ]
    return [*leading, *covers[::-1]]  # the later wins: hidden over read-only
