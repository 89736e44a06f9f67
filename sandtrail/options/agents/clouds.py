"""Chooses a preset's cloud, such as Bedrock, by the user's variables, and finds its hosts."""

import fnmatch
import re
from collections.abc import Mapping

from sandtrail.model.errors import SandtrailError
from sandtrail.options.agents.preset import Cloud, Preset


def chosen_cloud(preset: Preset, env: Mapping[str, str]) -> Cloud | None:
    return next((cloud for cloud in preset.clouds.values() if is_on(cloud.when, env)), None)


def is_on(variable: str, env: Mapping[str, str]) -> bool:
    return env.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")


def settings_of(cloud: Cloud, env: Mapping[str, str]) -> dict[str, str]:
    """The user's variables that the agent needs to reach this cloud."""
    return _matching([cloud.when, *cloud.region, *cloud.more_regions, *cloud.passes], env)


def hosts_of(cloud: Cloud, env: Mapping[str, str]) -> list[str]:
    regions = _matching(cloud.more_regions, env)
    if main := next(filter(env.get, cloud.region), None):
        regions = {main: env[main]} | regions
    elif cloud.region:
        raise SandtrailError(f"${cloud.when} is set, but no region; export {cloud.region[0]}")
    hosts = []
    for variable, region in (regions or {"": "none"}).items():
        if not re.fullmatch(r"[a-z][a-z0-9-]{0,40}", region):  # it decides where the key goes
            raise SandtrailError(f"${variable} must be a region's name, not {region[:60]!r}")
        for host in cloud.inspect_in.get(region, cloud.inspect):
            hosts.append(host.replace("{region}", region))
    return list(dict.fromkeys(hosts))


def _matching(patterns: list[str], env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for p in patterns for name in fnmatch.filter(env, p) if env[name]}
