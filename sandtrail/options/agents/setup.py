"""Adds what a preset says to a sandbox's options."""

import hashlib
import os
import shutil
import urllib.parse

from sandtrail.home.layout import Home
from sandtrail.model.agent import Agent
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import is_within
from sandtrail.model.text import decode
from sandtrail.options.agents import clouds
from sandtrail.options.agents.installation import find_installation
from sandtrail.options.agents.preset import Cloud, Preset, Provider, load_preset
from sandtrail.options.checks import Mount, checked_env
from sandtrail.options.network import NetworkOptions, Secret, secret_from
from sandtrail.options.network_policy import HOST_ALIAS, Rule
from sandtrail.options.project.places import obstacle_to_the_host_path
from sandtrail.options.sandbox import SandboxOptions


def add_agent(options: SandboxOptions, asked: str, home: Home, *, is_offline: bool) -> None:
    name, preset = load_preset(asked, home)
    if options.capabilities.works_on_copies:
        raise SandtrailError("--agent needs the host's files; use --backend gvisor or bubblewrap")
    found = find_installation(preset, home.owner.folder)
    wanted = found.mounts | {
        p: os.path.realpath(p) for p in preset.installation.also if os.path.exists(p)
    }
    # Without an image, /usr is there already.
    covered = [mount.destination for mount in options.mounts] + ["/usr"] * (not options.image)
    if not obstacle_to_the_host_path(options):
        covered.append(options.workspace)
    for place, source in sorted(wanted.items()):
        if not any(is_within(place, folder) for folder in covered):
            options.mounts.append(Mount(source, place, read_only=True))
            covered.append(place)
    env = {"COLORTERM": os.environ.get("COLORTERM", "")}
    project = hashlib.sha256(options.workspace.encode()).hexdigest()[:16]
    env |= {key: value.replace("{project}", project) for key, value in preset.env.items()}
    options.env = checked_env({key: value for key, value in env.items() if value}) | options.env
    providers = [] if is_offline else _add_provider(options, preset)
    network = options.network
    hosts = [*network.inspect, *network.allow] if network else []
    keys = [f"${secret.source}" for secret in network.secrets] if network else []
    shares = {
        "writable": [options.workspace, *(m.source for m in options.mounts if not m.read_only)],
        "read-only": [
            *["/usr"] * (not options.image),
            *(m.source for m in options.mounts if m.read_only),
        ],
        "its home": [str(home.home_of_agent(name))],
        "hosts": ["the public internet"] * bool(network and network.is_open) + hosts or ["none"],
        "keys": [f"{', '.join(dict.fromkeys(keys))}, added outside the sandbox"] * bool(keys),
    }
    options.agent = Agent(
        name=name,
        program=preset.program,
        links=found.links,
        runtime=found.runtime,
        installation=list(found.mounts),
        subcommands=preset.subcommands,
        files=preset.files,
        providers=providers,
        habits=preset.habits,
        shares=[
            f"{preset.title or name} ({found.links[preset.program]}) gets:",
            *(f"  {label:<11}{', '.join(listed)}" for label, listed in shares.items() if listed),
        ],
    )


def _add_provider(options: SandboxOptions, preset: Preset) -> list[str]:
    given = {decode(name): decode(value) for name, value in options.env.items()}
    env = {**os.environ, **given}
    cloud = clouds.chosen_cloud(preset, env)
    provider = cloud or preset.provider
    if provider.base_url and (other := _other_provider(options, provider.base_url)):
        name, _, port = other.partition(":")
        inspected, allowed = [other], [f"127.0.0.1:{port}"] * (name == HOST_ALIAS)
    else:
        inspected = clouds.hosts_of(cloud, env) if cloud else provider.inspect
        allowed = provider.allow
    for host in (*inspected, *allowed):
        Rule.parse(host, "the preset's host")
    if not (inspected or allowed):
        return []
    network = options.network = options.network or NetworkOptions(False, [], [], [])
    network.inspect += inspected
    network.allow += allowed
    network.declines_model_sockets = True
    taken = {*given, *(secret.name for secret in network.secrets)}
    network.secrets += _keys(provider, inspected if cloud else inspected[:1], taken)
    if cloud:
        _add_cloud(options, cloud, env, taken | {secret.name for secret in network.secrets})
    return [host.partition(":")[0] for host in (*inspected, *allowed)]


def _keys(provider: Provider, hosts: list[str], taken: set[str]) -> list[Secret]:
    return [
        secret_from(source, name, host)
        for name, sources in provider.keys.items()
        if name not in taken and (source := next(filter(os.environ.get, sources), None))
        for host in hosts
    ]


def _add_cloud(
    options: SandboxOptions, cloud: Cloud, env: dict[str, str], inside: set[str]
) -> None:
    """`inside` has the names of the variables and placeholders that the sandbox gets."""
    settings = clouds.settings_of(cloud, env) | cloud.env
    if inside & cloud.keys.keys():
        settings |= cloud.env_with_key
    elif cloud.keys and not any(
        clouds.is_on(name, env) for name in cloud.logins if name in inside or name in settings
    ):
        raise SandtrailError(f"${cloud.when} is set, but the agent has no key; {cloud.advice}")
    options.env = checked_env(settings) | options.env


def _other_provider(options: SandboxOptions, variable: str) -> str | None:
    """Pass on a base URL's variable, and return its host and port, where the key will go."""
    if not (text := decode(options.env.get(variable.encode(), b"")) or os.environ.get(variable)):
        return None
    try:
        url = urllib.parse.urlsplit(text)
        host, port = url.hostname, url.port or {"http": 80, "https": 443}[url.scheme]
    except (ValueError, KeyError):
        host = None
    if not host:
        raise SandtrailError(f"${variable} must be an http:// or https:// URL; mend or unset it")
    if host in ("localhost", "127.0.0.1", HOST_ALIAS):
        host, text = HOST_ALIAS, url._replace(netloc=f"{HOST_ALIAS}:{port}").geturl()
    options.env |= checked_env({variable: text})
    return f"{host}:{port}"


def command_for(agent: Agent, words: list[str]) -> list[str]:
    """The words are the agent's arguments, unless the first is a program."""
    first = words[0] if words else ""
    is_program = first in agent.links or bool(shutil.which(first, path=os.defpath))
    is_program |= first.startswith(("/", "./")) and " " not in first
    return words if is_program and first not in agent.subcommands else [agent.program, *words]
