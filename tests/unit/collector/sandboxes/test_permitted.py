import typing

import pytest

from sandtrail.home.config import Config
from sandtrail.model.api import Identity
from sandtrail.model.errors import AccessError
from sandtrail.protocol import control
from sandtrail_collector.sandboxes.permitted import ACTIONS, EXEC_FIELDS, action_of
from sandtrail_collector.sandboxes.requests import own_workspace


def test_every_request_and_field_has_been_decided_on():
    requests = {kind.__name__ for kind in typing.get_args(control.Request)}
    refused = {"Start", "Attach", "Adopt", "Claim", "Measure", "ListApprovals", "Decide"}
    refused |= {"Receive", "ReportBatch"}
    assert requests ^ ACTIONS.keys() == refused
    fields = set(control.Exec.__struct_fields__)
    assert fields ^ EXEC_FIELDS == {"redirected", "parents_secrets", "kept_bytes"}


@pytest.mark.parametrize(
    "fields",
    [{"redirected": {"stdin": b"/a"}}, {"parents_secrets": [(b"rm", "key")]}, {"kept_bytes": 0}],
)
def test_a_caller_cannot_shape_the_record(fields):
    command = control.Exec(argv=[b"sh", b"read"], **fields)
    for request in (command, control.StartProcess(command)):
        with pytest.raises(AccessError, match=min(fields)):
            action_of(request)


def test_a_caller_cannot_pose_as_a_parent():
    assert action_of(control.Stop()) == "stop"
    for request in (control.Stop("its parent ended"), control.Resume(True)):
        with pytest.raises(AccessError):
            action_of(request)


def test_any_callers_name_gives_a_plain_file_name_of_its_own():
    callers = ["ada", "Ada", "a@b.test", "../ada", "a/b", "a%2Fb", "x" * 256, "x" * 255]
    names = {own_workspace("@data", Identity(name, "operator"), Config()) for name in callers}
    assert len(names) == len(callers)
    assert all("/" not in name and len(name) < 255 for name in names)
