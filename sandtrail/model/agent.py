"""What a recorder needs to know about an agent."""

import msgspec


class Housekeeping(msgspec.Struct):
    """What the agent does for itself. docs/how-to/agents.md describes each."""

    programs: list[str] = []
    hosts: list[str] = []
    dispatchers: list[str] = []
    # Regular expressions.
    files: list[str] = []
    reads: list[str] = []
    helpers: list[str] = []
    wrapper: str | None = None
    wrapper_files: list[str] = []
    wrapper_commands: list[str] = []


class Agent(msgspec.Struct, kw_only=True):
    name: str
    program: str  # its name
    links: dict[str, str]  # that name, and others for the PATH, to real paths
    runtime: str | None
    installation: list[str]
    subcommands: list[str]
    files: dict[str, str]  # to make in the sandbox
    providers: list[str]
    habits: Housekeeping
    shares: list[str]  # in words, for the user
