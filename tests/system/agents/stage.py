"""The real agents, from npm, with made-up keys and a scripted model in a world with no route out."""

import base64
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sandtrail.home.layout import Home
from tests.support import CHECKOUT, Sandtrail, new_name
from tests.system.agents.conversations import (
    CONVERSATIONS,
    HERE,
    LOGINS,
    PROJECT,
    PROMPTS,
    arguments,
)
from tests.system.network.world import make_world

PACKAGES = ["@anthropic-ai/claude-code@2.1.358", "@openai/codex@0.177.3"]
KEYS = {
    "ANTHROPIC_API_KEY": "sk-ant-made-up-" + "a" * 40,
    "OPENAI_API_KEY": "sk-proj-made-up-" + "b" * 40,
}
LOGIN_TOKEN = "sk-ant-oat01-made-up-" + "c" * 40


def install():
    folder = CHECKOUT / ".tools/agents"
    if not (folder / "installed").exists() or (folder / "installed").read_text() != str(PACKAGES):
        folder.mkdir(parents=True, exist_ok=True)
        command = [
            "npm",
            "install",
            "--prefix",
            folder,
            "--no-audit",
            "--no-fund",
            "--loglevel=error",
        ]
        subprocess.run([*command, *PACKAGES], check=True, stdout=sys.stderr, umask=0o022)
        (folder / "installed").write_text(str(PACKAGES))
    return folder


def on_stage(sandtrail, world, agents, agent, *, keys=KEYS, as_user=()):
    """With nothing of this machine's environment, and a new project."""
    conversations = json.dumps(CONVERSATIONS[agent]).replace(HERE, str(sandtrail.workspace))
    (world.folder / "conversations.json").write_text(conversations)
    (user := world.folder / "user").mkdir(exist_ok=True)
    (user / ".gitconfig").write_text(
        '[user]\nname = "Made \\"Up\\""\nemail = made-up@example.com\n'
    )
    for name, text in PROJECT.items():
        (sandtrail.workspace / name).write_text(text)
    subprocess.run(["git", "init", "-q", "--template=", sandtrail.workspace], check=True)
    (sandtrail.workspace / ".git/hooks").mkdir(exist_ok=True)
    # Only these, so that no other installation can be found.
    (programs := world.folder / "programs").mkdir(exist_ok=True)
    for name in ("node", "git", "bwrap", "sh", "sleep"):
        if not (programs / name).exists():
            (programs / name).symlink_to(shutil.which(name))
    env = {"SSL_CERT_FILE": world.folder / "ca.pem", "HOME": user, "SANDTRAIL_HOME": sandtrail.home}
    env |= {"PATH": f"{agents}/node_modules/.bin:{programs}", "TERM": "xterm-256color"} | keys
    env |= {name: value for name, value in sandtrail.env.items() if name == "SANDTRAIL_RUNSC"}
    clean = ("env", "-i", *(f"{name}={value}" for name, value in env.items()))
    return sandtrail.but(program=world.on_the_host(*as_user, *clean, *sandtrail.program))


def made_up_login(agent):
    """The file that a subscription leaves."""
    if agent == "claude":
        scopes, expires = ["user:inference", "user:profile"], int(time.time() + 10**6) * 1000
        return {
            "claudeAiOauth": {"accessToken": LOGIN_TOKEN, "expiresAt": expires, "scopes": scopes}
        }
    claims = {
        "exp": int(time.time() + 10**6),
        "https://api.openai.com/auth": {
            "chatgpt_plan_type": "pro",
            "chatgpt_account_id": "made-up",
        },
    }
    parts = (
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")
        for part in ({"alg": "none"}, claims, "made-up")
    )
    token = ".".join(parts)
    tokens = {
        "id_token": token,
        "access_token": token,
        "refresh_token": "made-up",
        "account_id": "made-up",
    }
    return {"tokens": tokens, "last_refresh": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}


def play(sandtrail, agent, script, *options):
    name = f"{agent}-{new_name()[2:8]}"
    chosen = [
        f"--agent={agent}",
        f"--name={name}",
        f"--backend={sandtrail.backend}",
        "--timeout=240",
    ]
    return name, sandtrail("run", *chosen, *options, "--", *arguments(agent, script))


def log_in(sandtrail, agent):
    """From inside, as the agent would: it is there in the next run."""
    script = f"mkdir -p $(dirname {LOGINS[agent]}); cat > {LOGINS[agent]}"
    done = sandtrail(
        "run",
        f"--agent={agent}",
        "--",
        "sh",
        "-c",
        script,
        stdin=json.dumps(made_up_login(agent)).encode(),
    )
    assert done.returncode == 0, done.stderr


def main(agent="", script="work"):
    if agent not in CONVERSATIONS or script not in PROMPTS or os.geteuid():
        sys.exit(f"usage, as root: tests/system/agents/run claude|codex [{'|'.join(PROMPTS)}]")
    agents, home = install(), Home.open()
    if script == "planted" and (home.home_of_agent(agent) / LOGINS[agent][2:]).exists():
        sys.exit("this script replaces the agent's login; give it another SANDTRAIL_HOME")
    project = Path(tempfile.mkdtemp(prefix="sandtrail-project-"))  # it stays, for `restore`
    runsc = {
        name: os.path.abspath(value)
        for name, value in os.environ.items()
        if name == "SANDTRAIL_RUNSC"
    }
    sandtrail = Sandtrail(home.path, project, runsc)
    sandtrail("ls")  # or the daemon would start inside the test's network
    with tempfile.TemporaryDirectory() as folder, make_world(Path(folder)) as world:
        staged = on_stage(sandtrail, world, agents, agent)
        if script == "planted":
            log_in(staged, agent)
        name, done = play(staged, agent, script)
    if script == "planted":
        (home.home_of_agent(agent) / LOGINS[agent][2:]).unlink()
    print(done.stdout + done.stderr, end="", file=sys.stderr, flush=True)
    print(name)
    sys.exit(done.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:3])
