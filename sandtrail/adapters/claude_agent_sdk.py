"""The Claude Agent SDK: `query(prompt=..., options=sandboxed(ClaudeAgentOptions()))`."""

import atexit
import dataclasses
import functools
import hashlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final, Unpack

import claude_agent_sdk
from claude_agent_sdk import ClaudeAgentOptions

from sandtrail.home.layout import Home
from sandtrail.home.spawning import python_module
from sandtrail.model.errors import SandtrailError
from sandtrail.options.agents.preset import load_preset
from sandtrail.options.checks import StrPath, listed
from sandtrail.options.declaration import OPTIONS, Options

# The SDK sets these for the program, beyond `ClaudeAgentOptions.env`.
_FROM_THE_SDK: Final = (
    "CLAUDE_AGENT_SDK_CLIENT_APP", "CLAUDE_AGENT_SDK_DERIVED_CLIENT_APP",
    "CLAUDE_AGENT_SDK_VERSION", "CLAUDE_CODE_ENABLE_SDK_FILE_CHECKPOINTING",
    "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SDK_READS_SESSION_STATE",
)  # fmt: skip


def sandboxed(
    agent_options: ClaudeAgentOptions | None = None,
    /,
    *,
    home: StrPath | None = None,
    **options: Unpack[Options],
) -> ClaudeAgentOptions:
    """A copy whose Claude Code runs as by `sandtrail run --agent claude`, with these options.

    Its `cwd` is the workspace. Each query or client gets a sandbox of its own.
    """
    given = agent_options or ClaudeAgentOptions()
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"sandboxed() takes no argument {min(unknown)!r}")
    if given.session_store:
        raise SandtrailError("a session_store cannot read the sandbox's sessions; leave it out")
    opened, agent = Home.open(home), options.pop("agent", None) or "claude"
    env = {**given.env, **(options.pop("env", None) or {})}
    options["mounts"] = [*_mounts_for(given), *listed(options.get("mounts", ()))]
    # A value goes by the environment, so that it is in no file and on no command line.
    inside = sorted(env.keys() - _kept_outside(os.fspath(agent), opened))
    flags = [
        "--quiet",
        "--no-tty",
        f"--agent={os.path.abspath(agent) if os.path.isfile(agent) else agent}",
    ]
    flags += [*_flags_of(options), *(f"--env={name}" for name in inside)]
    launcher = _launcher(_program_of(given), flags)
    outside = {"SANDTRAIL_HOME": str(opened.path)} if home else {}
    return dataclasses.replace(given, cli_path=launcher, env=env | outside)


def _kept_outside(agent: str, home: Home) -> set[str]:
    """The preset gives the sandbox a placeholder for a key, and Sandtrail sets the trace."""
    _, preset = load_preset(agent, home)
    keys = (p.keys.values() for p in (preset.provider, *preset.clouds.values()))
    return {"TRACEPARENT", *(name for lists in keys for names in lists for name in names)}


def _mounts_for(given: ClaudeAgentOptions) -> Iterator[str]:
    """What the options name outside the workspace."""
    workspace = Path(given.cwd or ".").resolve()
    prompt: Mapping[str, Any] = given.system_prompt if isinstance(given.system_prompt, dict) else {}
    read = [given.settings, given.mcp_servers, prompt.get("path")]
    read += [plugin["path"] for plugin in given.plugins]
    for names, access in ((given.add_dirs, ""), (read, ":ro")):
        for name in names:
            is_a_path = isinstance(name, str | Path) and os.path.exists(path := workspace / name)
            if is_a_path and not path.resolve().is_relative_to(workspace):
                yield f"{path.resolve()}:{os.path.normpath(path)}{access}"


def _flags_of(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        option = OPTIONS[name]
        if value is None or value == option.default:
            continue
        if option.type is bool:
            yield option.flag
        elif isinstance(value, Mapping):
            yield from (f"{option.flag}={key}={text}" for key, text in value.items())
        else:
            several = listed(value) if option.type == list[str] else [value]
            yield from (f"{option.flag}={item}" for item in several)


def _program_of(given: ClaudeAgentOptions) -> str:
    bundled = Path(claude_agent_sdk.__file__).with_name("_bundled") / "claude"
    wanted = given.cli_path or (bundled if bundled.exists() else "claude")
    if not (found := shutil.which(wanted)):
        raise SandtrailError(f"there is no program {wanted}; give Claude Code's as cli_path")
    if Path(found).is_relative_to(_folder()):
        raise SandtrailError("these options are sandboxed already")
    return os.path.abspath(found)


def _launcher(program: str, flags: list[str]) -> Path:
    """The SDK takes only a program's path, so the options go into a script."""
    passed = " ".join(f"${{{name}+--env={name}}}" for name in _FROM_THE_SDK)
    command = f'{shlex.join(python_module("sandtrail", "run", *flags))} {passed} -- claude "$@"'
    folder = _folder() / hashlib.sha256(os.fsencode(program + command)).hexdigest()[:16]
    script = f'#!/bin/sh\nPATH={shlex.quote(str(folder / "bin"))}:"$PATH"\nexec {command}\n'
    if not folder.exists():
        made = Path(tempfile.mkdtemp(dir=_folder()))
        (made / "bin").mkdir()
        (made / "bin/claude").symlink_to(program)
        (made / "launcher").write_bytes(os.fsencode(script))
        (made / "launcher").chmod(0o700)
        made.rename(folder)
    return folder / "launcher"


@functools.cache
def _folder() -> Path:
    folder = tempfile.mkdtemp(prefix="sandtrail-claude-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
