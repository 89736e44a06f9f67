import time
from unittest.mock import MagicMock

import pytest

from sandtrail.model.api import Identity
from sandtrail.model.errors import SandtrailError
from sandtrail_collector.api.reads import ReadLog

OWNER, VERA = Identity("owner", "administrator"), Identity("vera", "viewer")


def test_a_read_is_noted_again_after_a_while(monkeypatch):
    reads = ReadLog(inbox := MagicMock(), "owner")
    for now in (0, 599, 601):
        monkeypatch.setattr(time, "monotonic", lambda now=now: now)
        for caller in (OWNER, VERA):
            reads.note_unless_the_owner(caller, "output", "box")
    assert [call.args[1][0].user for call in inbox.keep.call_args_list] == ["vera", "vera"]


def test_only_the_owner_may_read_what_cannot_be_noted():
    reads = ReadLog(inbox := MagicMock(), "owner")
    inbox.keep.side_effect = SandtrailError("the disk is full")
    reads.note(OWNER, "diff", "box")
    for _ in range(2):
        with pytest.raises(SandtrailError, match="full"):
            reads.note(VERA, "diff", "box")
