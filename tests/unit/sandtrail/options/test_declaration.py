"""What is declared once reaches the flag, the keyword, the policy, the API and the reference."""

import runpy

import msgspec
import pytest

from sandtrail.cli.commands import parse
from sandtrail.cli.sandbox_flags import given_in
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.options.declaration import OPTIONS
from sandtrail.options.policy import load_policy
from sandtrail.options.resolving import sandbox_options
from sandtrail.options.sandbox import checked_options
from sandtrail_collector.sandboxes.types import Create
from tests.support import CHECKOUT

# As the manual has shown them: the words of a flag, and its keyword's value.
RELEASED = {
    "workspace": ("--workspace=/usr", "/usr"),
    "name": ("--name=a", "a"),
    "labels": ("--label=a=b=c", {"a": "b=c"}),
    "redact": ("--redact=x+", ["x+"]),
    "rules": ("--rules=r.toml", ["r.toml"]),
    "probes": ("--probe=p.c", ["p.c"]),
    "agent": ("--agent=codex", "codex"),
    "backend": ("--backend=bubblewrap", "bubblewrap"),
    "template": ("--template=t", "t"),
    "mounts": ("--mount=/usr:/x:ro", ["/usr:/x:ro"]),
    "policy": ("--policy=p.toml", "p.toml"),
    "read_only": ("--read-only=a", ["a"]),
    "hidden": ("--hide=a", ["a"]),
    "allow_git_hooks": ("--allow-git-hooks", True),
    "diff": ("--no-diff", False),
    "lend": ("--no-lend", False),
    "image": ("--image=/usr", "/usr"),
    "env": ("--env=A=1", {"A": "1"}),
    "memory": ("--memory=1G", "1G"),
    "cpus": ("--cpus=0.5", 0.5),
    "pids": ("--pids=9", 9),
    "record": ("--record=none", "none"),
    "intake": ("--no-intake", False),
    "allow_broad_mount": ("--allow-broad-mount", True),
    "allow": ("--allow=a.test", ["a.test"]),
    "network": ("--network=open", "open"),
    "inspect": ("--inspect=a.test", ["a.test"]),
    "secrets": ("--secret=KEY@a.test", ["KEY@a.test"]),
}.items()


@pytest.mark.parametrize(("keyword", "flag", "value"), [(k, *v) for k, v in RELEASED])
def test_a_flag_gives_its_keyword(keyword, flag, value):
    assert given_in(parse(["create", flag])) == {keyword: value}


def test_every_option_has_an_effect():
    """One that is declared, but has no field in `SandboxOptions`, would be dropped."""
    read_by_name = {"template", "lend", "diff", "record", "allow", "inspect", "secrets"}
    assert OPTIONS.keys() - read_by_name <= set(checked_options().__struct_fields__)


def test_an_unknown_keyword_is_refused():
    with pytest.raises(TypeError, match="no option 'memroy'"):
        checked_options(memroy="1G")


def test_the_api_takes_only_what_is_declared_for_it():
    released = (
        "template name labels workspace mounts image backend env memory cpus pids allow inspect"
    )
    assert set(Create.__struct_fields__) >= {*released.split(), "idle_timeout", "snapshot"}
    for name in ("policy", "secrets", "probes", "rules", "record", "network", "allow_broad_mount"):
        with pytest.raises(msgspec.ValidationError, match=name):
            msgspec.convert({name: None}, Create)


def test_lists_add_to_a_policys_and_limits_replace_its_limits(tmp_path):
    (policy := tmp_path / "policy.toml").write_text(
        '[Limits]\nmemory = "1G"\npids = 50\n[files]\nallow-git-hooks = true\n[network]\nallow = "a.test"'
    )
    assert load_policy(policy).options()["allow"] == ["a.test"]
    given = {
        "workspace": tmp_path,
        "policy": policy,
        "pids": 9,
        "allow": "b.test",
        "allow_git_hooks": False,
    }
    options = sandbox_options(Home.open(tmp_path / "home"), **given)
    assert (options.memory, options.pids, options.allow_git_hooks) == (2**30, 9, True)
    assert options.network.allow == ["a.test", "b.test"]


def test_the_reference_is_up_to_date():
    script = runpy.run_path(str(CHECKOUT / "scripts/options_reference.py"))
    assert script["PAGE"].read_text() == script["page"](), "run scripts/options_reference.py"


def test_an_empty_back_end_is_the_default(tmp_path):
    options = sandbox_options(Home.open(tmp_path / "home"), workspace="/usr", backend="")
    assert options.backend == OPTIONS["backend"].default


def test_a_policy_of_another_version_is_refused(tmp_path):
    (path := tmp_path / "policy.toml").write_text("version = 2\n")
    with pytest.raises(SandtrailError, match="has format version 2"):
        load_policy(path)
