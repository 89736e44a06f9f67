import msgspec
import pytest

from sandtrail.model.agent import Agent
from sandtrail_probes.attribution.housekeeping import AgentHousekeeping
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.attribution.tool_calls import ToolCall
from tests.unit.probes.builders import TRACE, launched

PRESET = {
    "name": "bot", "program": "bot", "links": {"bot": "/opt/bot/bot"}, "runtime": None,
    "installation": ["/opt/bot"], "subcommands": [], "files": {}, "providers": ["api.example"],
    "shares": [],
    "habits": {
        "hosts": ["telemetry.example"], "files": ["^/home/agent/"], "reads": [r"/BOT\.md$"],
        "helpers": ["^git status$"], "wrapper": r"^sh -c setup && eval (.*)$",
        "wrapper_files": ["^/tmp/bot-cwd$", "^/opt/setup$"],
    },
}  # fmt: skip
WRAPPED = ("sh", "-c", "setup && eval 'git status'")


class Sandbox:
    def __init__(self):
        self.processes = processes = ProcessTable("sandbox")
        processes.agent = AgentHousekeeping(msgspec.convert(PRESET, Agent), processes.tool_calls)
        self.agent = launched(processes, argv=["bot"], exe="/opt/bot/bot")

    def start(self, parent, *argv):
        """The new process, and its exec event."""
        child = self.processes.fork(parent, max(self.processes.by_pid) + 1, 1)
        exe = f"/bin/{argv[0]}"
        event = self.processes.exec(child, 1, exe=exe, argv=list(argv), traceparent=None)
        event.path = exe
        self.processes.take_events()
        return child, event

    def is_routine(self, process, kind, **fields):
        event = self.processes.record(process, kind, 1)
        for name, value in fields.items():
            setattr(event, name, value)
        self.processes.take_events()
        return bool(event.routine)


@pytest.fixture
def box():
    return Sandbox()


@pytest.mark.parametrize(
    ("path", "access", "is_routine"),
    [
        ("/home/agent/state.json", "write", True),
        ("/opt/bot/lib.js", "read", True),
        ("/workspace/BOT.md", "read", True),
        ("/workspace/BOT.md", "write", False),
        ("/workspace/main.py", "read", False),
        ("/opt/bot/.env", "read", False),
    ],
)
def test_the_agents_own_files(box, path, access, is_routine):
    assert box.is_routine(box.agent, "file.open", path=path, access=access) == is_routine


def test_moving_a_projects_file_into_the_agents_folder_is_not_routine(box):
    assert not box.is_routine(box.agent, "file.rename", path="/workspace/a", target="/home/agent/a")


def test_a_file_that_a_tool_call_names_is_never_routine(box):
    box.processes.tool_calls.begin(ToolCall(TRACE, "edit", "call", files=["/home/agent/a"]))
    assert not box.is_routine(box.agent, "file.open", path="/home/agent/a", access="write")


def test_a_helper_may_look_around_but_not_write_or_read_credentials(box):
    helper, started = box.start(box.agent, "git", "status")
    assert started.routine
    acts = [("/workspace/a", "read"), ("/workspace/a", "write"), ("/home/agent/.ssh/id", "read")]
    routine = [box.is_routine(helper, "file.open", path=p, access=access) for p, access in acts]
    assert routine == [True, False, False]


def test_a_requested_command_is_unwrapped_and_cannot_pass_for_a_helper_or_the_agent(box):
    shell, started = box.start(box.agent, *WRAPPED)
    assert (started.requested, started.routine) == ("git status", None)
    for argv in (("git", "status"), ("bot",)):
        child, started = box.start(shell, *argv)
        assert not started.routine
        assert not box.is_routine(child, "file.open", path="/home/agent/a", access="write")
        assert not box.is_routine(child, "net.connect", domain="api.example")


def test_a_matched_tool_call_is_no_helper(box):
    box.processes.tool_calls.begin(ToolCall(TRACE, "tool", "call", "git status"))
    assert not box.start(box.agent, "git", "status")[1].routine


def test_a_wrapper_may_read_its_files_and_write_only_the_temporary_ones(box):
    shell, _ = box.start(box.agent, *WRAPPED)
    acts = [("/opt/setup", "read"), ("/tmp/bot-cwd", "write"), ("/opt/setup", "write")]
    routine = [box.is_routine(shell, "file.open", path=p, access=access) for p, access in acts]
    assert routine == [True, True, False]


@pytest.mark.parametrize(
    ("domain", "verdict", "is_routine"),
    [
        ("api.example", "allowed", True),
        ("other.example", "allowed", False),
        ("telemetry.example", "refused", True),
        ("telemetry.example", "allowed", False),
        ("other.example", "refused", False),
    ],
)
def test_the_agents_own_traffic(box, domain, verdict, is_routine):
    assert box.is_routine(box.agent, "net.close", domain=domain, verdict=verdict) == is_routine


def test_a_program_that_only_takes_the_agents_name_has_no_housekeeping(box):
    impostor = launched(box.processes, 9, argv=["bot"], exe="/tmp/bot")
    assert not box.is_routine(impostor, "file.open", path="/home/agent/a", access="write")
