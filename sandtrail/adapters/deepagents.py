"""deepagents: `create_deep_agent(model, backend=SandtrailBackend(Sandbox()))`."""

import asyncio
import contextlib
import errno
import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Final, TypeVar, cast

from deepagents.backends.protocol import (
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    WriteResult,
)
from deepagents.backends.sandbox import BaseSandbox as DeepSandbox

from sandtrail import AsyncSandbox, Result, Sandbox
from sandtrail.adapters.langchain_runs import current_span, under
from sandtrail.adapters.sandboxes import twin_of
from sandtrail.sdk.base import BaseSandbox

Method = TypeVar("Method", bound=Callable[..., Any])
_ERRORS: Final = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
}
_NAMING: Final = ("pattern", "path", "file_path")  # the arguments that say what an operation is on
_operation: Final = ContextVar[list[str] | None]("sandtrail_operation", default=None)


def _listed_as(name: str, method: Method) -> Method:
    """deepagents does file operations with scripts. The record lists them as the operation."""
    signature = inspect.signature(method)

    @contextlib.contextmanager
    def operation(*arguments: Any, **keywords: Any) -> Iterator[None]:
        given = signature.bind(*arguments, **keywords).arguments
        token = _operation.set([name, *(given[key] for key in _NAMING if given.get(key))])
        try:
            yield
        finally:
            _operation.reset(token)

    def blocking(*arguments: Any, **keywords: Any) -> Any:
        with operation(*arguments, **keywords):
            return method(*arguments, **keywords)

    async def awaited(*arguments: Any, **keywords: Any) -> Any:
        with operation(*arguments, **keywords):
            return await method(*arguments, **keywords)

    wrapper = awaited if inspect.iscoroutinefunction(method) else blocking
    return cast(Method, functools.update_wrapper(wrapper, method))


class SandtrailBackend(DeepSandbox):
    """A deep agent's commands and files, in the sandbox. Each run of the agent is one trace."""

    def __init__(self, sandbox: BaseSandbox, *, timeout: float | None = 30 * 60) -> None:
        """`timeout` is for a command that the model gives none."""
        self._box, self._async_box = twin_of(sandbox, Sandbox), twin_of(sandbox, AsyncSandbox)
        self._timeout = timeout

    ls, als = _listed_as("ls", DeepSandbox.ls), _listed_as("ls", DeepSandbox.als)
    read, aread = _listed_as("read", DeepSandbox.read), _listed_as("read", DeepSandbox.aread)
    edit, aedit = _listed_as("edit", DeepSandbox.edit), _listed_as("edit", DeepSandbox.aedit)
    grep, agrep = _listed_as("grep", DeepSandbox.grep), _listed_as("grep", DeepSandbox.agrep)
    glob, aglob = _listed_as("glob", DeepSandbox.glob), _listed_as("glob", DeepSandbox.aglob)

    @property
    def id(self) -> str:
        return self._box.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        with under(current_span(self._box)):
            return _response(self._box.run(command, **self._options(timeout)))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        with under(await asyncio.to_thread(current_span, self._box)):
            return _response(await self._async_box.run(command, **self._options(timeout)))

    def write(self, file_path: str, content: str) -> WriteResult:
        """It needs no script to make the folders first."""
        (response,) = self.upload_files([(file_path, content.encode())])
        if response.error:
            return WriteResult(error=f"cannot write {file_path}: {response.error}")
        return WriteResult(path=file_path)

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        return await asyncio.to_thread(self.write, file_path, content)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        responses = [FileUploadResponse(path) for path, _ in files]
        for response, (path, content) in zip(responses, files, strict=True):
            with self._transfer(response):
                self._box.files.write(path, content)
        return responses

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        responses = [FileDownloadResponse(path) for path in paths]
        for response in responses:
            with self._transfer(response):
                response.content = self._box.files.read_bytes(response.path)
        return responses

    @contextlib.contextmanager
    def _transfer(self, response: FileUploadResponse | FileDownloadResponse) -> Iterator[None]:
        try:
            with under(current_span(self._box)):
                yield
        except OSError as error:
            response.error = _ERRORS.get(error.errno or 0, error.strerror)

    def _options(self, timeout: int | None) -> dict[str, Any]:
        """To deepagents, a timeout of 0 is none."""
        seconds = self._timeout if timeout is None else timeout or None
        return {"timeout": seconds, "operation": _operation.get()}


def _response(result: Result) -> ExecuteResponse:
    output = "\n".join(filter(None, [result.stdout, result.stderr]))
    if result.ended_by:
        output += f"\nThe command was ended by the sandbox's limit on {result.ended_by}."
    return ExecuteResponse(output, result.exit_code, result.truncated)
