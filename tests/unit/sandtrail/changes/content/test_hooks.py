import contextlib
import random

import pytest

from sandtrail.changes.content.hooks import hooks_added
from sandtrail.changes.content.names import kind_of_hooks
from sandtrail.changes.content.outcome import NotComparedError

CASES = [
    ("package.json", '{"scripts": {"prepare": "husky", "test": "jest", "pretest": "x"}}', ["prepare"]),
    ("package.json", '\ufeff{"scripts": {"post\\u0069nstall": "x"}}\r\n', ["postinstall"]),
    ("package.json", '{"dependencies": {"install": "1"}, "version": "1", "scripts": []}', []),
    ("composer.json", '{"scripts": {"post-install-cmd": ["x"], "test": "y"}}', ["post-install-cmd"]),
    (".vscode/settings.json", '{ // mine\n"php.validate.executablePath": "http://x", /* , */}', ["php.validate.executablePath"]),
    (".vscode/settings.json", '{"chat.tools": {"autoApprove": true}}', ["chat.tools.autoApprove"]),
    (".vscode/settings.json", '{"chat.tools.autoApprove": false, "editor.tabSize": 2, "python.analysis.extraPaths": ["a"]}', []),
    (".vscode/settings.json", '{"python.defaultInterpreterPath": "${workspaceFolder}/.venv/bin/python"}', []),
    (".vscode/settings.json", '{"python.defaultInterpreterPath": "./x.sh"}', ["python.defaultInterpreterPath"]),
    ("a.code-workspace", '{"settings": {"git.path": "x"}}', ["git.path"]),
    (".devcontainer/devcontainer.json", '{"image": "a", "initializeCommand": ["x"],}', ["initializeCommand"]),
    (".npmrc", "save-exact=true\r\nscript-shell = ./x\r\n; git=x\nnode-options=--max-old-space-size=1", ["script-shell"]),
    (".yarnrc.yml", "nodeLinker: pnp\nyarnPath: x.cjs\nplugins:\n  - path: y.cjs", ["yarnPath", "plugin"]),
    (".cargo/config.toml", "[build]\njobs = 2\nrustc-wrapper = 'x'\n[target.a]\nrunner = ['y']", ["build.rustc-wrapper", "target.a.runner"]),
    ("a.pth", "/src\n# import a\nimport os; os.getpid()", ["start-up import"]),
    ("weights.pth", "PK\3\4\nimport a", []),
]  # fmt: skip


@pytest.mark.parametrize(("name", "text", "targets"), CASES)
def test_only_what_a_tool_will_run_is_a_hook(name, text, targets):
    kind, content = kind_of_hooks(name), text.encode()
    assert [outcome.target for outcome in hooks_added(kind, b"", content)] == targets
    assert hooks_added(kind, content, content + b"\n") == []


def test_a_changed_hook_says_what_it_runs_now():
    old, new = (b'{"scripts": {"install": "%s"}}' % runs for runs in (b"make", b"make; sh x"))
    assert hooks_added("npm", old, new)[0].detail == "install changed: make; sh x"


@pytest.mark.parametrize(
    ("kind", "text"),
    [("cargo", b"a." * 300 + b"a=1"), ("yarn", b"plugins: a\n" * 7000)],
    ids=[0, 1],
)
def test_what_would_stall_its_parser_is_not_compared(kind, text):
    with pytest.raises(NotComparedError):
        hooks_added(kind, b"", text)


def test_any_text_gives_hooks_or_a_value_error():
    chance = random.Random(21)
    for name, text, _ in CASES:
        for _ in range(60):
            at, odd = chance.randrange(len(text)), chance.choice([*"[{\"'\\:\n\0&*", "[" * 1500])
            with contextlib.suppress(ValueError):
                mangled = text[:at] + odd + text[at + chance.randrange(9) :]
                found = hooks_added(kind_of_hooks(name), b"", mangled.encode())
                assert all(outcome.detail.startswith(outcome.target) for outcome in found)
