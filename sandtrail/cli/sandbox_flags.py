"""The flags of a sandbox's options, made from their declaration, and the way back to options."""

import argparse
import os
from collections.abc import Iterable
from typing import Any, Final

from sandtrail.cli.arguments import Argument, argument, group
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.options.declaration import OPTIONS, Option
from sandtrail.options.resolving import sandbox_options
from sandtrail.options.sandbox import SandboxOptions


def flags_of(names: Iterable[str]) -> list[Argument]:
    """A flag that is not given leaves no attribute, so that a template or policy can fill it in."""
    return [
        argument(
            OPTIONS[name].usage,
            OPTIONS[name].help,
            dest=name,
            default=argparse.SUPPRESS,
            **_action(OPTIONS[name]),
        )
        for name in names
    ]


def _action(option: Option) -> dict[str, Any]:
    if option.type is bool:
        return {"action": "store_false" if option.default else "store_true"}
    if isinstance(option.default, list | dict):
        return {"action": "append"}
    return {"type": {int | None: int, float | None: float}.get(option.type, str)}


SANDBOX_FLAGS: Final = (
    *(
        group(title, *flags_of(name for name, option in OPTIONS.items() if option.group == title))
        for title in dict.fromkeys(option.group for option in OPTIONS.values())
    ),
    argument("--from SNAPSHOT", "start as a copy of it", dest="origin"),
)


def given_in(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, as the SDK takes them."""
    given = {name: value for name, value in vars(arguments).items() if name in OPTIONS}
    for name, read in (("labels", labels_in), ("env", variables_in)):
        if name in given:
            given[name] = read(given[name])
    return given


def options_in(arguments: argparse.Namespace) -> SandboxOptions:
    given = given_in(arguments)
    if arguments.origin is None:
        return sandbox_options(Home.open(), **{"lend": True} | given)
    from sandtrail.options.snapshots import restoring_options  # start-up time counts

    if given.get("record") == OPTIONS["record"].default:
        del given["record"]
    for option in (OPTIONS[name] for name in given if not OPTIONS[name].with_snapshot):
        raise SandtrailError(f"a copy has its snapshot's options, so {option.flag} cannot be given")
    workspace, name, labels = (given.pop(name, None) for name in ("workspace", "name", "labels"))
    options = restoring_options(Home.open(), arguments.origin, workspace, name, labels or {})
    for name, value in given.items():
        setattr(options, name, OPTIONS[name].checked(value))
    return options


def labels_in(pairs: list[str]) -> dict[str, str]:
    if missing := [pair for pair in pairs if "=" not in pair]:
        raise SandtrailError(f"--label takes KEY=VALUE, not {missing[0]!r}")
    return dict(pair.split("=", 1) for pair in pairs)


def variables_in(pairs: list[str]) -> dict[str, str]:
    variables = {}
    for name, has_value, value in (pair.partition("=") for pair in pairs):
        if not has_value and name not in os.environ:
            raise SandtrailError(f"--env {name}: it is not set here; give NAME=VALUE")
        variables[name] = value if has_value else os.environ[name]
    return variables
