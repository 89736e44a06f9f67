"""A container's options: the engine's mounts and limits, under its policy and the system's."""

from collections.abc import Callable
from pathlib import Path
from typing import Final

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import WORKSPACE, is_within
from sandtrail.options.checks import NAME
from sandtrail.options.resolving import sandbox_options
from sandtrail.options.sandbox import SandboxOptions
from sandtrail_runner.containers.bundle import Bundle

POLICY_LABEL: Final = "sandtrail.policy"


def admitted_options(
    bundle: Bundle,
    labels: dict[str, str],
    home: Home,
    config: Config,
    empty: Path,
    note: Callable[[str], None],
) -> SandboxOptions:
    """The `empty` folder stands in for a workspace, if the container has none."""
    policy = _policy_file(home, labels[POLICY_LABEL]) if POLICY_LABEL in labels else None
    options = sandbox_options(home, workspace=empty, policy=policy)
    if options.network or options.mounts or options.children.count:
        raise SandtrailError(
            f"{policy} gives a network, mounts or children, but those are the engine's to give; "
            "use a policy without them"
        )
    for mount in bundle.binds:
        if is_within(str(home.path), mount.source) or is_within(mount.source, str(home.path)):
            raise SandtrailError(
                f"{mount.source} would show the container Sandtrail's home, {home.path}; "
                "mount a narrower folder"
            )
    options.mounts, options.patterns, options.read_only, options.hidden = bundle.volumes, [], [], []
    at_its_place = (m for m in options.mounts if m.destination == WORKSPACE and not m.read_only)
    options.workspace = next((mount.source for mount in at_its_place), str(empty))
    memory, cpus = bundle.limits
    options.memory = min(filter(None, (options.memory, memory)), default=None)
    options.cpus = min(filter(None, (options.cpus, cpus)), default=None)
    if policy or config.policy is not None:
        _apply_the_policies(options, policy, home, note)
    bundle.limit(options.memory, options.cpus)
    return options


def _policy_file(home: Home, name: str) -> Path:
    """A label names one of the administrator's files, since an image can bring any label."""
    path = home.path / "policies" / f"{name}.toml"
    if not (NAME.fullmatch(name) and path.is_file()):
        raise SandtrailError(
            f"the label {POLICY_LABEL}={name[:100]} names no policy; "
            f"save one as {path.parent}/NAME.toml"
        )
    return path


def _apply_the_policies(
    options: SandboxOptions, own: Path | None, home: Home, note: Callable[[str], None]
) -> None:
    # Imported late, as most containers have no policy and start-up time counts.
    from sandtrail.options.policy import load_policy, system_policy
    from sandtrail.rules.responses import check_responses
    from sandtrail_runner.admission.ceiling import protect, under_the_ceiling

    if own:
        check_responses(options.rules, str(own), has_a_gateway=False)
        protect(options, load_policy(own))
    if ceiling := system_policy(home):
        under_the_ceiling(options, ceiling, home)
        try:
            check_responses(options.rules, "the system's policy", has_a_gateway=False)
        except SandtrailError as error:  # it is for other sandboxes too, so it is not refused
            note(f"not all is enforced here: {error}")
