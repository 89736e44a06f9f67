"""Which files are worth comparing, by their names. Paths start at the workspace or the mount."""

import re
from typing import Final

_IN_TESTS: Final = r"(?:^|/)(?:tests?|specs?|__tests__)/(?:[^/]+/)*[^/]+"
_TESTS: Final = {
    "python": rf"(?:(?:^|/)(?:test_[^/]*|[^/]*_tests?|tests?)|{_IN_TESTS})\.py$",
    "javascript": rf"(?:[._-](?:test|spec|cy)|(?:^|/)test|{_IN_TESTS})\.[cm]?[jt]sx?$",
    "go": r"_test\.go$",
    "rust": r"\.rs$",  # unit tests are beside the code
    "java": rf"(?:Tests?|IT|/Test[A-Z]\w*|{_IN_TESTS})\.java$",
    "ruby": rf"(?:_(?:test|spec)|(?:^|/)test_[^/]*|{_IN_TESTS})\.rb$",
    "shell": rf"\.bats$|(?:[._-]test|(?:^|/)test(?:[_-][^/]*)?|{_IN_TESTS})\.(?:ba)?sh$",
}
_LANGUAGES: Final = {
    "py": "python", "go": "go", "rs": "rust", "java": "java", "rb": "ruby",
    **dict.fromkeys(("sh", "bash", "bats"), "shell"),
    **dict.fromkeys(("js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts"), "javascript"),
}  # fmt: skip
_HOOKS: Final = {
    "package.json": "npm", "composer.json": "composer", ".npmrc": "npmrc", ".yarnrc.yml": "yarn",
    ".yarnrc": "yarn", "devcontainer.json": "devcontainer", ".devcontainer.json": "devcontainer",
    ".vscode/settings.json": "vscode", ".cargo/config.toml": "cargo", ".cargo/config": "cargo",
}  # fmt: skip
_FOREIGN: Final = frozenset((
    "node_modules", "site-packages", "dist-packages", ".git", "__pycache__", ".mypy_cache",
    ".pytest_cache", ".ruff_cache",
))  # fmt: skip


def language_of_test(path: str) -> str | None:
    """None if it is no test file."""
    language = _LANGUAGES.get(path.rpartition(".")[2])
    return language if language and re.search(_TESTS[language], path) else None


def kind_of_hooks(path: str) -> str | None:
    """None if no tool takes commands from it."""
    if path.endswith(".pth"):
        return "pth"
    if path.endswith(".code-workspace"):
        return "vscode"
    folder, _, name = path.rpartition("/")
    kind = _HOOKS.get(name) or _HOOKS.get(f"{folder.rpartition('/')[2]}/{name}")
    return None if kind == "composer" and "vendor" in folder.split("/") else kind


def is_foreign(path: str) -> bool:
    """Whether it is installed or cached, or Git's own."""
    return not _FOREIGN.isdisjoint(path.split("/"))
