"""Tells a program that loads its own credentials from one that shows or copies them."""

import posixpath
import re
from typing import Final

from sandtrail.model.events import Event

_SHELL: Final = re.compile(r"(?:ba|da|z|a)?sh")
# The places where a person's own credentials are kept, and the tools that they are for.
_STORES: Final = [
    (re.compile(place), re.compile(rf"^(?:\S+ )?(?:\S*/)?(?:{tools})(?:-cli\.js)?(?: |$)"))
    for place, tools in {
        r"/\.ssh/|/id_(?:rsa|ecdsa|ed25519)$": r"ssh|ssh-add|ssh-keygen|sftp",
        r"/\.aws/": r"aws|sam|cdk|terraform\S*|tofu",
        r"/\.kube/": r"kubectl|helm|k9s|terraform\S*",
        r"/\.gnupg/": r"gpg[\w-]*",
        r"/\.azure/|/\.config/(?:gcloud|gh)/": r"az|gcloud(?:\.py)?|gsutil|gh",
        r"/\.docker/config\.json$": r"docker|podman|buildah|skopeo|crane|helm",
        r"/\.git-credentials$": r"git[\w-]*",
        r"/\.pgpass$": r"psql|pg_\w+|createdb|dropdb",
        r"/\.netrc$": r"curl|wget|git[\w-]*|pip[\d.]*|-m pip|uv|go",
        r"/\.npmrc$|/\.pypirc$": r"npm|npx|pnpm|yarn|bun|twine|uv|poetry",
        r"/\.claude/|/\.codex/|^/(?:etc|proc|(?:root|home/[^/]+)/\.[^/]+)/": r"(?!)",
    }.items()
]
_RUNS_A_PROJECT: Final = re.compile(
    r"env|python[\d.]*|node(?:js)?|deno|bun|ruby[\d.]*|php[\d.-]*|perl|java|dotnet|go|cargo|make|just"
    r"|uv|ruff|esbuild|docker(?:-compose)?|terraform|tofu|psql|mysql|mariadb"
)
_AGENT: Final = re.compile(r"^(?:\S+ )?\S*\b(?:claude|codex|gemini|aider|opencode)\b")
_ONE_LINER: Final = re.compile(r"^\S+(?: -\S+)* (?:-\w*[cep]|-r|--eval|eval) ")
_SHOWS_NOTHING: Final = re.compile(
    r"^(?:\S*/)?(?:wc|sha\d+sum|md5sum|cksum|file|cmp|rm|sed(?: -\S+)* -i\S*|git(?! (?:diff|grep))"
    r"|cut -d ?= -f ?1|[ef]?grep(?: \S+)* -[a-zA-Z]*[qlLc][a-zA-Z]*"
    r"|openssl(?! (?:enc|base64|rsa|pkey|ec)\b))(?: |$)"
)
_SWEEPS: Final = re.compile(r"[ef]?grep|rg|ag|git|tar|zip|rsync|cp|diff|find")
_SEARCH: Final = re.compile(r"(?:\S*/)?(?:[ef]?grep|rg|ag) ")
_SEEKS_SECRETS: Final = re.compile(
    r"(?i)^(?:\S*/)?(?:git )?(?:[ef]?grep|rg|ag) .*(?:passw|secret|token|api.?key|private key|akia)"
)
# As in `export $(cat .env)`, or `Authorization: Bearer $(cat token)`.
_INTO_A_SETTING = r"(?:\b(?:export|env|Bearer|token) |\w=)[\"']?\$\((?:cat|grep|xargs|sed) [^)]*"


def _is_a_plain_search(command: str) -> bool:
    return bool(_SEARCH.match(command)) and not re.search(r"\.(?:ssh|aws|kube|gnupg)\b", command)


def is_loaded(event: Event, interpreter: str | None, command: str, parent_command: str) -> bool:
    """Whether the read is a program's use of its settings, or part of work on a whole folder."""
    path, program = event.path or "", posixpath.basename(interpreter or event.exe or "")
    if _SHOWS_NOTHING.match(command):
        return True
    is_named = (name := re.escape(posixpath.basename(path))) and re.search(
        rf"(?<![\w.]){name}(?![\w.])", command
    )
    for place, tools in _STORES:
        if place.search(path) and not (_is_a_plain_search(command) and not is_named):
            return bool(tools.match(command)) and not (is_named and program in ("curl", "wget"))
    if event.attribution == "window" or _AGENT.match(command):  # a cell, or an agent's own tool
        return False
    if _SHELL.fullmatch(program):  # it is sourced
        return not re.search(rf"(?<!xargs )(?<!done )<\s*\S*{name}", command)
    if _RUNS_A_PROJECT.fullmatch(program) or (event.exe or "").startswith(("/workspace/", "/tmp/")):
        is_its_own = "dotenv" in command or "--env-file" in command
        return not (is_named and _ONE_LINER.match(command) and not is_its_own)
    if is_named:
        as_a_key = rf" (?:--key|--cert|-E|--config|-K)[ =]\S*{name}"
        return bool(
            re.search(_INTO_A_SETTING + name, parent_command) or re.search(as_a_key, command)
        )
    return bool(_SWEEPS.fullmatch(program)) and not _SEEKS_SECRETS.match(command)
