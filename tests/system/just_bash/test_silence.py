import os
import socket
import subprocess
import sys

from sandtrail.home.layout import Home
from sandtrail.model.records import SandboxRecord
from sandtrail.model.reports import NewReport
from sandtrail.model.rules import RuleSet
from sandtrail.protocol import control
from sandtrail.protocol.client import Link
from tests.support import journal_events

IMPATIENT_RECORDER = """
import socket
from sandtrail_runner import recorder
from sandtrail_runner.reported import recording
recording.SILENT_SECONDS = 0.1
recorder.record(socket.socket(fileno=0))
"""


def test_a_program_that_falls_silent_leaves_a_gap(tmp_path):
    home, (ours, theirs) = Home.open(tmp_path / "home"), socket.socketpair()
    request = control.Receive(NewReport(version=1, program="shell"), RuleSet())
    env = os.environ | {"SANDTRAIL_HOME": str(home.path)}
    with Link(ours, request) as link, theirs:
        command = [sys.executable, "-c", IMPATIENT_RECORDER]
        subprocess.run(command, stdin=theirs, env=env, check=True, timeout=120)
        record = link.reply(SandboxRecord)
    (gap,) = journal_events(home.path, record.id)
    assert gap["code"] == "self_report" and "fell silent" in gap["reason"]
