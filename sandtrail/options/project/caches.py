"""Lends package caches through a layer, and tells each tool how to use its cache offline.

A cache is keyed by the address of its index. So a sandbox without a network gets that address from
the user's settings, without any password, and nothing else of them. One with a network uses each
tool's default index, which is what its `--allow` names.
"""

import base64
import glob
import hashlib
import json
import os
import re
import urllib.parse
from typing import Any, Final

from sandtrail.options.project.installations import lend_installation, read_text
from sandtrail.options.project.lender import Lender
from sandtrail.options.project.toolchains import is_named, tool_folder

NPM_SETTINGS: Final = "/etc/npmrc"
_UV_INDEXES: Final = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")
_LONG_RUN: Final = re.compile(r"[A-Za-z0-9]{12,}")
_WORDS: Final = re.compile(r"(?:[A-Z]?[a-z]{2,}+)++\d?")


def lend_caches(lender: Lender, search_path: list[str]) -> None:
    def has(program: str) -> bool:
        return any(os.path.exists(f"{folder}/{program}") for folder in search_path)

    caches = tool_folder(lender, "XDG_CACHE_HOME", ".cache")
    if has("uv"):
        _lend_uvs(lender, caches)
    if is_named(lender, "poetry.lock"):
        _lend_poetrys(lender, os.environ.get("POETRY_CACHE_DIR") or f"{caches}/pypoetry")
    if has("pip") or has("pip3"):  # its `http` folders cannot be used offline
        _lend_cache(lender, "pip", "PIP_CACHE_DIR", f"{caches}/pip", "wheels")
    if has("npm"):
        _lend_npms(lender)
    if is_named(lender, "yarn.lock"):
        _lend_cache(lender, "yarn", "YARN_CACHE_FOLDER", f"{caches}/yarn")
    if is_named(lender, "yarn.lock", "pnpm-lock.yaml"):
        _lend_cache(lender, "corepack", "COREPACK_HOME", f"{caches}/node/corepack")
    if is_named(lender, "pnpm-lock.yaml"):
        data = tool_folder(lender, "XDG_DATA_HOME", ".local/share")
        _lend_cache(lender, "pnpm", "npm_config_store_dir", f"{data}/pnpm/store")
    if has("cargo"):
        _lend_cargos(lender)
    if has("go"):
        _lend_gos(lender, caches)
    if has("mvn") or is_named(lender, "pom.xml"):
        _lend_mavens(lender)
    if has("gradle") or is_named(lender, "gradlew"):
        for part in ("caches", "wrapper", "jdks"):
            _lend_cache(lender, "gradle", "GRADLE_USER_HOME", f"{lender.user_folder}/.gradle", part)


def _lend_cache(lender: Lender, name: str, variable: str, default: str, part: str = "") -> bool:
    """With `part`, the rest of the folder is empty in the sandbox."""
    folder = os.environ.get(variable) or default
    if not lender.lend(name, os.path.join(folder, part), "layered"):
        return False
    loan = lender.loan(name)
    loan.env[variable] = folder
    loan.folders += filter(None, [lender.real(folder)])
    return True


def _is_tainted(lender: Lender, name: str, urls: list[Any]) -> bool:
    if is_tainted := any(map(holds_a_token, urls)):
        lender.notes.append(
            f"{name}'s cache is not lent, because the address of its index seems to hold a token; "
            "give the token as a login instead, or use --allow to download"
        )
    return is_tainted


def _lend_poetrys(lender: Lender, folder: str) -> None:
    for part in ("artifacts", "cache"):
        _lend_cache(lender, "poetry", "POETRY_CACHE_DIR", folder, part)
    # It names an environment after its project's path. Those of other projects stay out.
    digest = hashlib.sha256(os.fsencode(lender.options.workspace)).digest()
    mark, venvs = base64.urlsafe_b64encode(digest).decode()[:8], f"{folder}/virtualenvs"
    for name in glob.glob(f"*-{mark}-py*", root_dir=venvs):
        if (prefix := lender.real(f"{venvs}/{name}")) and lend_installation(lender, prefix):
            lender.lend("poetry", f"{venvs}/envs.toml")
            lender.loan("poetry").folders.append(os.path.dirname(prefix))
            lender.loan("poetry").env["POETRY_CACHE_DIR"] = folder


def _lend_uvs(lender: Lender, caches: str) -> None:
    data = tool_folder(lender, "XDG_DATA_HOME", ".local/share")
    pythons = os.environ.get("UV_PYTHON_INSTALL_DIR") or f"{data}/uv/python"
    if (real := lender.real(pythons)) and os.path.isdir(real):
        for version in sorted(os.listdir(real)):
            if (prefix := lender.real(f"{real}/{version}")) and lend_installation(lender, prefix):
                lender.lend_the_way("uv", f"{pythons}/{version}")
                lender.loan("uv").env["UV_PYTHON_INSTALL_DIR"] = pythons
                lender.loan("uv").folders.append(real)
    config = tool_folder(lender, "XDG_CONFIG_HOME", ".config")
    settings = _toml("/etc/uv/uv.toml") | _toml(f"{config}/uv/uv.toml")
    listed = settings.get("index")
    indexes = [i for i in listed if type(i) is dict] if type(listed) is list else []
    indexes.append({"url": settings.get("index-url"), "default": True})
    urls = [i.get("url") for i in indexes]
    urls += (url for name in _UV_INDEXES for url in os.environ.get(name, "").split())
    if _is_tainted(lender, "uv", urls):
        return
    own = settings.get("cache-dir")
    if not _lend_cache(lender, "uv", "UV_CACHE_DIR", own if type(own) is str else f"{caches}/uv"):
        return
    loan = lender.loan("uv")
    loan.env["UV_LINK_MODE"] = "copy"  # the cache is on another file system now
    if lender.is_offline:
        loan.env["UV_OFFLINE"] = "1"
        for name in _UV_INDEXES:
            if kept := " ".join(filter(None, map(without_login, os.environ.get(name, "").split()))):
                loan.env[name] = kept
        text = "".join(map(_uv_index, indexes))
        loan.files |= {"/etc/uv/uv.toml": text} if text else {}


def _uv_index(index: dict[str, Any]) -> str:
    if not (url := without_login(index.get("url"))):
        return ""
    kinds = {"name": str, "default": bool, "explicit": bool}
    kept = {key: index[key] for key, kind in kinds.items() if type(index.get(key)) is kind}
    pairs = (kept | {"url": url}).items()
    return "[[index]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in pairs)


def _lend_npms(lender: Lender) -> None:
    settings = read_text(f"{lender.user_folder}/.npmrc")
    found = re.findall(r"""(?m)^\s*((?:@[\w.-]+:)?registry)\s*=\s*["']?([^\s"']+)""", settings)
    found += [
        ("registry", os.environ.get(v)) for v in ("npm_config_registry", "NPM_CONFIG_REGISTRY")
    ]
    if _is_tainted(lender, "npm", [url for _, url in found]):
        return
    cache = os.environ.get("NPM_CONFIG_CACHE") or f"{lender.user_folder}/.npm"
    lent = [_lend_cache(lender, "npm", "npm_config_cache", cache, p) for p in ("_cacache", "_npx")]
    if any(lent) and lender.is_offline:
        lines = [f"{key}={url}\n" for key, value in found if (url := without_login(value))]
        # The weakest of npm's settings, so that the project's own still count.
        lender.loan("npm").files[NPM_SETTINGS] = "".join(["offline=true\n", *lines])
        lender.loan("npm").env["NPM_CONFIG_GLOBALCONFIG"] = NPM_SETTINGS


def _lend_cargos(lender: Lender) -> None:
    folder = tool_folder(lender, "CARGO_HOME", ".cargo")
    settings, lines = _toml(f"{folder}/config.toml") or _toml(f"{folder}/config"), []
    urls = []
    for table, key in (("source", "replace-with"), ("source", "registry"), ("registries", "index")):
        entries = settings.get(table)
        for name, entry in entries.items() if type(entries) is dict else ():
            urls.append(value := entry.get(key) if type(entry) is dict else None)
            if value := value if key == "replace-with" else without_login(value):
                lines.append(f"{table}.{json.dumps(name)}.{key} = {json.dumps(str(value))}\n")
    if _is_tainted(lender, "cargo", urls):
        return
    lent = [_lend_cache(lender, "cargo", "CARGO_HOME", folder, p) for p in ("registry", "git")]
    if not (any(lent) and lender.is_offline and (real := lender.real(folder))):
        return
    loan = lender.loan("cargo")
    loan.env["CARGO_NET_OFFLINE"] = "true"
    if lines and lender.is_free(place := f"{real}/config.toml"):
        loan.files[place] = "".join(lines)


def _lend_gos(lender: Lender, caches: str) -> None:
    modules = f"{tool_folder(lender, 'GOPATH', 'go').partition(':')[0]}/pkg/mod"
    modules = os.environ.get("GOMODCACHE") or modules
    if lender.lend("go", modules, "layered", hiding=("cache/vcs/*/config",)):
        offline = {"GOPROXY": "off"} if lender.is_offline else {}
        lender.loan("go").env |= {"GOMODCACHE": modules} | offline
    _lend_cache(lender, "go", "GOCACHE", f"{caches}/go-build")


def _lend_mavens(lender: Lender) -> None:
    folder = f"{lender.user_folder}/.m2"
    _lend_cache(lender, "maven", "MAVEN_USER_HOME", folder, "wrapper")
    repository = f"{folder}/repository"
    if " " not in repository and lender.lend("maven", repository, "layered"):
        # Maven would not trust what came from a mirror that only the user's settings name.
        tracking = "-Daether.enhancedLocalRepository.trackingFilename=_sandtrail.repositories"
        lender.loan("maven").env["MAVEN_OPTS"] = f"-Dmaven.repo.local={repository} {tracking}"


def _toml(path: str) -> dict[str, Any]:
    """Read a tool's settings. If they are broken, the tool itself reports that."""
    if not (text := read_text(path)):
        return {}
    import tomllib  # start-up time counts

    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        return {}


def without_login(url: object) -> str | None:
    """None for what is no address, or could hold a token elsewhere than in its login."""
    if not (parts := _parts(url)) or holds_a_token(url):
        return None
    plain = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return plain if plain.isascii() and plain.isprintable() and "@" not in plain else None


def holds_a_token(url: object) -> bool:
    """Whether an address may hold a token in its query or path, which tools then cache."""
    parts = _parts(url)
    return bool(parts and (parts.query or parts.fragment or _is_unwordlike(parts.path)))


def _is_unwordlike(path: str) -> bool:
    return any(not _WORDS.fullmatch(run) for run in _LONG_RUN.findall(path)) or any(
        len(step) >= 12 and sum(map(str.isdigit, step)) >= 3 for step in path.split("/")
    )


def _parts(url: object) -> urllib.parse.SplitResult | None:
    try:
        parts = urllib.parse.urlsplit(url) if isinstance(url, str) else None
    except ValueError:
        return None
    return parts if parts and parts.netloc else None
