import asyncio

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, text_editor, think
from inspect_ai.util import SandboxUserUnsupportedError
from inspect_ai.util._sandbox import self_check

from tests.support import new_name

# These add a user with `adduser`, and a sandbox can change neither /etc nor a file's owner.
SKIPPED = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}
MODEL = "mockllm/model"


def test_a_task_that_names_the_sandbox(options, client, only_run, tmp_path):
    new_file = {"command": "create", "path": "/workspace/new.txt", "file_text": "fresh"}
    script = [
        ModelOutput.for_tool_call(MODEL, "think", {"thought": "It is in the way."}),
        ModelOutput.for_tool_call(MODEL, "bash", {"command": "cat old.txt; rm old.txt"}),
        ModelOutput.for_tool_call(MODEL, "text_editor", new_file),
        ModelOutput.from_content(MODEL, "Done."),
    ]
    for output in script:  # or the mock would download a tokenizer, to count them
        output.usage = ModelUsage()
    task = Task(
        dataset=[Sample("Clear the folder.", files={"old.txt": "stale"})],
        solver=[use_tools(think(), bash(), text_editor()), generate()],
        sandbox="sandtrail",
        name=(name := new_name()),
    )
    scripted = get_model(MODEL, custom_outputs=script)
    (log,) = eval(task, scripted, log_dir=str(tmp_path / "logs"), display="none")
    assert log.status == "success", log.error

    (sandbox,) = [s for s in client.sandboxes() if s.labels.get("inspect.task") == name]
    assert sandbox.state == "finished"
    (thought, command, edit), shown = only_run(sandbox.id)
    assert (thought.name, thought.effects) == ("think", None)
    assert (command.name, command.output) == ("bash", "stale")
    assert command.effects.deleted == ["/workspace/old.txt"]
    assert "/workspace/new.txt" in edit.effects.created
    assert "Clear the folder." in shown
    assert "export PATH" not in shown


def test_inspects_own_suite(options):
    # Imported late, so that the test above finds the sandbox by its entry point.
    from sandtrail.adapters.inspect_ai import SandtrailConfig, SandtrailEnvironment

    names = {name for name in vars(self_check) if name.startswith("test_")}
    assert len(names) >= 50 and names > SKIPPED
    waiting = {name for name in names if "timeout" in name}  # they mostly sleep, so they overlap
    failures = {}

    async def check(environment, *chosen):
        for name in chosen:
            try:
                await getattr(self_check, name)(environment)
            except Exception as error:
                failures[name] = error

    async def check_all():
        environments = await SandtrailEnvironment.sample_init(
            "suite", SandtrailConfig(lend=False), {}
        )
        environment = environments["default"]
        try:
            rest = check(environment, *sorted(names - waiting - SKIPPED))
            await asyncio.gather(rest, *(check(environment, name) for name in waiting))
            with pytest.raises(SandboxUserUnsupportedError):
                await environment.read_file("/etc/passwd", user="nonexistent")
        finally:
            await SandtrailEnvironment.sample_cleanup("suite", None, environments, False)

    asyncio.run(check_all())
    assert not failures
