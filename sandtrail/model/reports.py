"""What a program says that its own shell did, where there are no system calls to record."""

from typing import Annotated, Final, Literal

import msgspec
from msgspec import Meta

SILENT_SECONDS: Final = 60  # after which a program is taken to have died
MAX_BATCH_BYTES: Final = 3 * 2**20
# Above the record's own limits, so that a secret across the record's cut is seen whole.
MAX_TEXT_CHARS: Final = 140 * 1024

Text = Annotated[str, Meta(max_length=MAX_TEXT_CHARS)]
Word = Annotated[str, Meta(max_length=64, pattern=r"\A[A-Za-z0-9_][A-Za-z0-9_.-]*\Z")]
Errno = Annotated[str, Meta(pattern=r"\AE[A-Z0-9_]{1,24}\Z")]
Number = Annotated[int, Meta(ge=0, lt=2**31)]
Count = Annotated[int, Meta(ge=0, lt=2**53)]
FileKind = Literal["open", "delete", "rename", "mkdir", "link", "symlink", "chmod"]


class NewReport(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Begins a self-reported record."""

    version: Literal[1]
    program: Word  # such as just-bash
    name: Word | None = None  # the record's name begins with it
    cwd: Annotated[str, Meta(max_length=4096, pattern=r"\A/[^\x00]*\Z")] = "/"  # its workspace
    labels: dict[str, str] = {}


class _Act(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    process: Number  # the program's own number for a script or a command; 0 for neither
    age_ms: Count = 0  # when the batch was sent


class ScriptBegan(_Act, tag="script"):
    script: Text
    cwd: Text
    traceparent: Text | None = None
    env: dict[Text, Text] = {}  # only to know what to redact


class ScriptEnded(_Act, tag="script_end"):
    exit_code: Number
    stdout: Text = ""
    stderr: Text = ""
    stdout_bytes: Count = 0  # set if the text is only its beginning
    stderr_bytes: Count = 0


class CommandBegan(_Act, tag="command"):
    parent: Number
    argv: Annotated[list[Text], Meta(min_length=1)]
    cwd: Text


class CommandEnded(_Act, tag="command_end"):
    exit_code: Number


class FileUsed(_Act, tag="file"):
    kind: FileKind
    path: Text
    via: Text | None = None
    target: Text | None = None
    access: Literal["read", "write"] | None = None
    created: bool | None = None
    directory: bool | None = None
    mode: Annotated[int, Meta(ge=0, le=0o7777)] | None = None
    error: Errno | None = None


class Fetched(_Act, tag="fetch"):
    method: Text
    url: Text
    status: Annotated[int, Meta(ge=0, le=999)] | None = None
    error: Errno | None = None
    is_refused: bool = False  # by the program's own list of hosts
    headers: dict[Text, Text] = {}  # these and the body are searched for secrets, and not kept
    body: Text = ""
    bytes_sent: Count = 0
    bytes_received: Count = 0


Act = ScriptBegan | ScriptEnded | CommandBegan | CommandEnded | FileUsed | Fetched


class ReportBatch(msgspec.Struct, tag=True, kw_only=True, forbid_unknown_fields=True):
    """Acts are numbered from 0, so a repeated batch is skipped and a lost one leaves a gap."""

    first: Count
    acts: Annotated[list[Act], Meta(max_length=4096)] = []
    is_last: bool = False
