import msgspec
import pytest

from sandtrail.model.errors import AccessError, SandtrailError
from sandtrail.model.rule_sources import RuleSource
from sandtrail.model.rules import RuleSet
from sandtrail.options.sandbox import Caller, SandboxOptions, checked_options
from sandtrail_runner.admission.local_users import checked_again


def test_what_a_user_may_ask_for_comes_through_whole(tmp_path):
    asked = checked_options(
        workspace=tmp_path, name="a", labels={"a": "b"}, memory="1G", cpus=0.5, pids=9, redact=["x+"],
        env={"A": "1"}, mounts=["/usr:/x:ro"], allow=["a.test"], hidden=["*.key"], diff=False,
        allow_git_hooks=True, allow_broad_mount=True, intake=False, backend="bubblewrap",
    )  # fmt: skip
    assert checked_again(asked) == asked


def test_a_field_that_nobody_has_declared_is_refused_and_not_dropped(tmp_path):
    class Later(SandboxOptions, kw_only=True):
        devices: int = 0

    fields = msgspec.structs.asdict(checked_options(workspace=tmp_path))
    assert checked_again(Later(**fields)).devices == 0
    with pytest.raises(AccessError, match="system mode has no devices"):
        checked_again(Later(**fields, devices=1))


@pytest.mark.parametrize(
    ("forged", "words"),
    [
        ({"probes": ["/etc/passwd"]}, "no --probe"),
        ({"snapshot": "a"}, "no snapshot"),
        ({"backend": "firecracker"}, "no --backend firecracker"),
        ({"backend": "chroot"}, "no back end"),
        ({"pids": 0}, "--pids"),
        ({"memory": 1}, "64M"),
        ({"name": "../x"}, "letters"),
        ({"redact": ["("]}, "regular expression"),
        ({"env": {b"A=B": b""}}, "cannot be set"),
        ({"labels": {"sandtrail.caller": "root"}}, "Sandtrail's own"),
        ({"hidden": ["/etc"]}, "in the workspace"),
        ({"rules": RuleSet(sources=[RuleSource("/root", is_the_systems=True)])}, "system's rules"),
        ({"rules": RuleSet(sources=[RuleSource("/a", rules=1)])}, "not of those files"),
        ({"rules": RuleSet(sources=[RuleSource("-a")])}, "absolute paths"),
    ],
)
def test_a_forged_request_is_refused(forged, words, tmp_path):
    with pytest.raises(SandtrailError, match=words):
        checked_again(msgspec.structs.replace(checked_options(workspace=tmp_path), **forged))


def test_a_user_cannot_say_who_they_are_or_do_without_the_guard(tmp_path):
    honest = checked_options(workspace=tmp_path)
    forged = {"caller": Caller(0, 0, [], "root", "/root"), "parent": "a", "is_guarded": False}
    assert checked_again(msgspec.structs.replace(honest, **forged)) == honest
