from sandtrail.model.events import COMMAND_IN_SANDBOX, gap
from sandtrail.summary.command_lines import command_lines
from sandtrail.summary.effects import effects_of
from tests.unit.sandtrail.summary.builders import create, event, read, run, write


def test_a_commands_parent_is_the_nearest_ancestor_that_ran_a_program():
    commands = effects_of([
        run("sh", "sh"),
        event("process.fork", process="subshell", parent="sh"),
        event("process.fork", process="ls", parent="subshell"),
        run("ls", "ls"),
        event("process.exit", process="ls", exit_code=2),
        event("process.exit", process="sh", signal="SIGKILL"),
    ]).commands  # fmt: skip
    assert [(c.argv, c.parent, c.exit_code, c.signal) for c in commands] == [
        (["sh"], None, None, "SIGKILL"),
        (["ls"], 0, 2, None),
    ]


def test_a_search_along_path_is_one_command():
    def outcomes(*errors):
        return [c.error for c in effects_of(run("p", "ls", error=e) for e in errors).commands]

    assert outcomes("ENOENT", "ENOENT", None) == [None]
    assert outcomes("ENOENT", "EACCES", "ENOENT") == ["EACCES"]
    assert outcomes(None, None) == [None, None]


def test_a_wrapped_command_is_shown_as_it_was_requested():
    (command,) = effects_of([run("p", "bash", "-c", "source x; ls", requested="ls")]).commands
    assert command.argv == ["sh", "-c", "ls"]


def test_only_sandtrails_own_hook_is_left_out():
    hook = f"{COMMAND_IN_SANDBOX} hook"
    commands = effects_of([
        run("1", "sh", "-c", hook, exe="/usr/bin/dash"),
        run("2", "sandtrail", "hook", exe=COMMAND_IN_SANDBOX),
        run("3", "rm", "-r", hook, exe="/usr/bin/rm"),
        run("4", "sandtrail", "run", exe=COMMAND_IN_SANDBOX),
    ]).commands  # fmt: skip
    assert [command.argv[1] for command in commands] == ["-r", "run"]


def test_reads_are_named_unless_they_are_the_systems_or_of_new_files():
    effects = effects_of([
        read("/w/a"), read("/usr/lib/x.so"), read("/opt/tool/x", lent=True),
        read("/opt/tool/.npmrc", lent=True), read("/w", directory=True),
        create("/w/new"), read("/w/new"), write("/w/both", operation="read-write"),
    ])  # fmt: skip
    assert (effects.read, effects.system_reads) == (["/opt/tool/.npmrc", "/w/a", "/w/both"], 2)


def test_failures_are_refusals_or_lookups():
    effects = effects_of([
        *[write("/etc/x", error="EROFS")] * 2, read("/w/absent", error="ENOENT"),
        event("process.fork", error="EAGAIN"),
        event("process.privilege", operation="mount", error="EPERM"),
        event("process.privilege", operation="setuid"),
    ])  # fmt: skip
    assert [(r.action, r.subject, r.error, r.count) for r in effects.refused] == [
        ("write", "/etc/x", "EROFS", 2),
        ("fork", "", "EAGAIN", 1),
        ("mount", "", "EPERM", 1),
    ]
    assert (effects.failed_lookups, effects.privileged, effects.changed) == (1, ["setuid"], [])


def test_housekeeping_is_only_counted():
    effects = effects_of([create("/w/a", routine=True), run("p", "git", routine=True)])
    assert (effects.events, effects.housekeeping) == (2, 2)
    assert effects.created == effects.commands == []


def test_a_gap_makes_the_effects_incomplete():
    assert effects_of([read("/w/a")]).complete
    effects = effects_of(gap("journal", "torn", ("file.open",), lost) for lost in (3, None))
    assert not effects.complete
    assert [(g.reason, g.kinds, g.count) for g in effects.gaps] == [("torn", ["file.open"], 4)]


def test_each_sandbox_has_its_own_files():
    effects = effects_of([create("/w/a"), event("file.delete", "/w/a", sandbox_id="other")])
    assert (effects.created, effects.deleted) == (["/w/a"], ["/w/a"])


def test_a_helper_script_hides_only_the_system_programs_that_it_names():
    def started(process, parent, path):
        fork = event("process.fork", process=process, parent=parent)
        return [fork, run(process, path.rpartition("/")[2], path=path)]

    commands = effects_of([
        run("sh", "sh", "-c", "python3 -c pass | base64; wc", detail="edit notes.txt"),
        *started("python", "sh", "/usr/bin/python3"),
        *started("its child", "python", "/usr/bin/base64"),
        *started("planted", "sh", "/workspace/wc"),
        *started("unnamed", "sh", "/usr/bin/curl"),
        event("process.fork", process="refused", parent="sh"),
        run("refused", "base64", path="/usr/bin/base64", error="EACCES"),
    ]).commands  # fmt: skip
    assert [(c.argv[0], c.parent) for c in commands] == [
        ("edit", None), ("base64", 0), ("wc", 0), ("curl", 0), ("base64", 0),
    ]  # fmt: skip


def test_a_command_whose_exit_may_be_in_a_gap_is_not_shown_as_running():
    commands = effects_of([
        run("a", "lost"), run("b", "ends"), run("c", "elsewhere", sandbox_id="other"),
        event("gap", kinds=("process.exit",)),
        event("process.exit", process="b", exit_code=0), run("d", "later"),
        event("gap", kinds=("file.open",)),
    ]).commands  # fmt: skip
    assert command_lines(commands, lines=9, width=80) == [
        "lost  [end unknown]", "ends  [exit 0]", "elsewhere  [running]", "later  [running]",
    ]  # fmt: skip
