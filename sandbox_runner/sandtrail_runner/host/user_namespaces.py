"""Names the kernel switch that kept a sandbox from making a user namespace, and its cure."""

import hashlib
import os
import re
import shlex
from pathlib import Path
from typing import Final

# The supervisor's words for each step of entering one, and runsc's.
_SYMPTOM: Final = re.compile(
    r"mount namespace|/proc/self/(setgroups|[ug]id_map)|the host's mounts|fork/exec /proc/self/exe"
)


def explain(message: str, supervisor: Path) -> str:
    """The message, with its cause and cure if a switch accounts for it."""
    cause = _SYMPTOM.search(message) and _barring_switch(supervisor)
    return f"{message}: {cause}" if cause else message


def _barring_switch(supervisor: Path) -> str | None:
    if _sysctl("user.max_user_namespaces") == "0":  # runsc needs them as root too
        return "user namespaces are off; run `sudo sysctl user.max_user_namespaces=10000`"
    if not os.geteuid():
        return None
    if _sysctl("kernel.unprivileged_userns_clone") == "0":
        return (
            "only root may make user namespaces; use sudo, or run "
            "`sudo sysctl kernel.unprivileged_userns_clone=1`"
        )
    if _sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
        name, profile = apparmor_profile(supervisor)
        file = f"/etc/apparmor.d/{name}"
        return (
            "AppArmor restricts user namespaces; use sudo, or install this profile: "
            f"`printf '%s\\n' {shlex.quote(profile)} | sudo tee {file} && "
            f"sudo apparmor_parser --replace {file}`"
        )
    return None


def apparmor_profile(supervisor: Path) -> tuple[str, str]:
    """The name and text of a profile for the supervisor, which runsc inherits from it."""
    path = bytes(supervisor.resolve())
    name = f"sandtrail-{hashlib.sha256(path).hexdigest()[:8]}"  # one for each installation
    pattern = re.sub(rb"[^\w/.-]", lambda byte: b"\\x%02x" % byte[0][0], path).decode()
    return name, f'abi <abi/4.0>, profile {name} "{pattern}" flags=(unconfined) {{ userns, }}'


def _sysctl(name: str) -> str | None:
    try:
        return Path("/proc/sys", *name.split(".")).read_text().strip()
    except OSError:
        return None
