"""smolagents: `CodeAgent(tools, model, executor=SandtrailExecutor(Sandbox()))`."""

import base64
import io
from typing import Any, Final

import PIL.Image
from smolagents import AgentLogger, LogLevel, Tool
from smolagents.local_python_executor import CodeOutput
from smolagents.remote_executors import RemotePythonExecutor

from sandtrail import CodeResult, Sandbox, agent_run, tool_call
from sandtrail.adapters.sandboxes import twin_of
from sandtrail.sdk.base import BaseSandbox
from sandtrail.sdk.tool_calls import Span

_TOOL: Final = "python_interpreter"  # what smolagents calls a piece of code in its own logs
_LARGEST_INLINE: Final = 100_000
_SCRIPT: Final = "/tmp/smolagents-setup.py"


class CodeFailedError(Exception):
    """The agent shows its text to the model."""


class SandtrailExecutor(RemotePythonExecutor):  # type: ignore[misc]
    """Runs a code agent's actions as cells. Each is a tool call, and each run is a trace."""

    def __init__(self, sandbox: BaseSandbox, *, timeout: float | None = None) -> None:
        # An answer comes from the sandbox, so it is never unpickled.
        super().__init__([], AgentLogger(LogLevel.ERROR), allow_pickle=False)
        self._box, self._timeout = twin_of(sandbox, Sandbox), timeout
        self._run: Span | None = None
        self._operation: list[str] = []

    def send_variables(self, variables: dict[str, Any]) -> None:
        """Each run starts with this."""
        self.cleanup()
        self._operation = ["send_variables", *variables]
        self._current_run()
        super().send_variables(variables)

    def send_tools(self, tools: dict[str, Tool]) -> None:
        self._operation = ["send_tools", *tools]
        super().send_tools(tools)

    def _patch_final_answer_with_exception(self, final_answer_tool: Tool) -> None:
        """Each run sends the tools, and a tool that is patched twice no longer works."""
        if not hasattr(final_answer_tool, "_forward"):
            super()._patch_final_answer_with_exception(final_answer_tool)

    def install_packages(self, additional_imports: list[str]) -> list[str]:
        """Nothing is installed behind the user's back. The sandbox's image has what it has."""
        return additional_imports

    def run_code_raise_errors(self, code: str) -> CodeOutput:
        """Runs the scripts of `send_variables` and `send_tools`."""
        with self._current_run().current():
            if len(code.encode(errors="replace")) > _LARGEST_INLINE:
                self._box.files.write(_SCRIPT, code)
                code = f"exec(open({_SCRIPT!r}).read())"
            return self._output_of(self._box.run_code(code, operation=self._operation))

    def __call__(self, code_action: str) -> CodeOutput:
        with tool_call(self._box, _TOOL, {"code": code_action}, parent=self._current_run()) as call:
            cell = self._box.run_code(code_action, timeout=self._timeout)
            call.result = cell.output
            if cell.error and cell.error.name != self.FINAL_ANSWER_EXCEPTION:
                call.error = f"{cell.error.name}: {cell.error.value}"
            output = self._output_of(cell)
            if output.is_final_answer:
                call.result, call.error = f"{output.logs}{output.output}", ""  # it ends by raising
        if output.is_final_answer:
            self.cleanup()
        return output

    def cleanup(self) -> None:
        """Ends the run's trace. The sandbox is its owner's to stop."""
        if run := self._run:
            self._run = None
            run.end()

    def _current_run(self) -> Span:
        if not self._run:
            self._run = agent_run(self._box)
            self._run.begin()
        return self._run

    def _output_of(self, cell: CodeResult) -> CodeOutput:
        logs = cell.stdout + cell.stderr
        if cell.error and cell.error.name == self.FINAL_ANSWER_EXCEPTION:
            answer = self._deserialize_final_answer(cell.error.value)
            return CodeOutput(output=answer, logs=logs, is_final_answer=True)
        if cell.error:
            raise CodeFailedError(cell.output)
        return CodeOutput(output=_value_of(cell), logs=logs, is_final_answer=False)


def _value_of(cell: CodeResult) -> object:
    last = cell.value or {}
    if image := last.get("image/png") or last.get("image/jpeg"):
        return PIL.Image.open(io.BytesIO(base64.b64decode(image)), formats=["PNG", "JPEG"])
    return last.get("text/plain")
