"""Starts browsers, and records each of their actions as a call."""

import contextlib
import os
import sqlite3
import time
from collections import Counter
from typing import Final

import msgspec

from sandtrail.model.records import CallRecord
from sandtrail.model.text import encode, shorten, size
from sandtrail.model.tracecontext import TraceContext, own_trace_of
from sandtrail.protocol import browser, control
from sandtrail.protocol.browser import Answer, Begin, End, Found, Told
from sandtrail.protocol.control import Message
from sandtrail.protocol.frames import Frame
from sandtrail.record.contents import Contents
from sandtrail.record.secrets.values import MIN_SECRET_LENGTH
from sandtrail_probes.attribution.browser import BrowserHousekeeping
from sandtrail_probes.state.processes import Call, Cause
from sandtrail_runner.host.loop import Channel
from sandtrail_runner.sandbox.calls import EXIT_KILLED, Calls
from sandtrail_runner.sandbox.chromium import launch_command
from sandtrail_runner.sandbox.kept_output import KeptOutput
from sandtrail_runner.sandbox.parts import Parts

MAX_BROWSERS: Final = 4
MAX_ALL_SCREENSHOTS: Final = 256 * 10**6  # bytes, of one sandbox
_MAX_PASSWORDS: Final = 1000  # that were typed, and as many that were found
_MAX_HOSTS: Final = 100
_URL_CHARS: Final = 4096


class Screenshots:
    """Saves one sandbox's screenshots, up to its limit. They stay out of the journal, because
    they cannot be redacted."""

    def __init__(self, parts: Parts) -> None:
        self._home, config = parts.launch.home, parts.launch.config
        self._is_wanted = config.store_output and config.store_screenshots
        self._contents: Contents | None = None
        self._room = MAX_ALL_SCREENSHOTS

    def save(self, image: bytes) -> tuple[str, str]:
        """Its digest, or else why it was not saved."""
        if not (image and self._is_wanted):
            return "", ""
        if len(image) > browser.MAX_SCREENSHOT_BYTES or not image.startswith(browser.JPEG):
            return "", "it is no JPEG of up to 1 MiB"
        if len(image) > self._room:
            return "", f"this sandbox has saved {size(MAX_ALL_SCREENSHOTS)} of them"
        try:
            self._contents = self._contents or Contents(self._home)
            digest, is_new = self._contents.put(image, is_secret=True)
            self._contents.commit()
        except sqlite3.Error as error:
            return "", f"it could not be saved: {error}"
        self._room -= len(image) * is_new
        return digest, ""

    def close(self) -> None:
        if self._contents:
            self._contents.close()


class Browsers:
    def __init__(self, parts: Parts, calls: Calls) -> None:
        self._parts, self._calls = parts, calls
        self._screenshots = Screenshots(parts)
        self._running: dict[str, _Browser] = {}  # by their folders

    def start(self, client: Channel, request: control.Exec) -> None:
        """The request's last argument is Chromium's path, if it has three."""
        if len(self._running) >= MAX_BROWSERS:
            client.send(control.error_frame(f"{MAX_BROWSERS} browsers run here already; close one"))
            return
        folder = f"/tmp/.sandtrail-browser-{os.urandom(4).hex()}"
        request.argv, request.env = launch_command(folder, b"".join(request.argv[2:3]))
        request.operation = [b"browser", b"start"]
        if lineage := self._calls.start(client, request, then=lambda: self._ended(folder)):
            # Every event passes each of these, so those that have ended go.
            listed = self._parts.launch.processes.browsers
            listed[:] = [each for each in listed if each.folder in self._running]
            own = self._parts, self._calls, self._screenshots
            self._running[folder] = _Browser(*own, client, lineage, folder)

    def _ended(self, folder: str) -> None:
        if ended := self._running.pop(folder, None):
            ended.finish()

    def finish(self) -> None:
        for folder in list(self._running):
            self._ended(folder)
        self._screenshots.close()


class _Browser:
    """One browser. While an action lasts, all its processes belong to that action's call."""

    def __init__(
        self,
        parts: Parts,
        calls: Calls,
        screenshots: Screenshots,
        client: Channel,
        lineage: Call,
        folder: str,
    ) -> None:
        self._launch, self._backend, _, self._writer, self._redactor = parts
        self._calls, self._screenshots = calls, screenshots
        self._client, self._lineage = client, lineage
        self._action: CallRecord | None = None
        self._learnt = Counter[bool]()  # apart, so that a page cannot use up the room for both
        self._housekeeping = BrowserHousekeeping(folder)
        self._housekeeping.calls.add(lineage.id)
        self._launch.processes.browsers.append(self._housekeeping)
        self._to_the_call, client.on_frame = client.on_frame, self._from_client

    def finish(self) -> None:
        if action := self._action:
            action.stderr = "the browser ended during this action"
            self._conclude(action, EXIT_KILLED)

    def _from_client(self, frame: Frame) -> None:
        if (frame.type, frame.subject) != (Message.DATA, browser.ACTIONS):
            self._to_the_call(frame)
            return
        message: Told | None = None
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            message = msgspec.msgpack.decode(frame.payload, type=Told)
        if isinstance(message, Found):
            for password in message.passwords:
                self._learn(password[: browser.MAX_FOUND_CHARS], is_typed=False)
            self._answer()
        elif isinstance(message, End) and self._action:
            self._end(self._action, message)
        elif not isinstance(message, Begin) or self._action or not self._lineage.pids:
            self._answer("the recorder did not expect that of this browser")
        elif (sandbox := self._writer.sandbox).state == "paused":
            self._answer(f"{sandbox.name} is paused; `sandtrail resume {sandbox.name}` first")
        else:
            self._begin(message)
            self._answer()

    def _answer(self, refusal: str | None = None) -> None:
        answer = msgspec.msgpack.encode(Answer(refusal))
        self._client.send(Frame(Message.DATA, browser.ACTIONS, answer))

    def _begin(self, begin: Begin) -> None:
        given, own = TraceContext.parse(begin.traceparent or ""), self._lineage
        # In the trace of the agent's tool calls, so that `why` finds the page from those.
        usual = own.trace.trace_id if own.trace_given else own_trace_of(self._launch.sandbox_id)
        trace = given or TraceContext(usual, os.urandom(8).hex())
        # It shares the browser's pids, so that what starts during an action ends with the browser.
        call = Call(os.urandom(8).hex(), trace, given is not None, own.pids)
        self._housekeeping.calls.add(call.id)
        self._hand_over(call, "window")
        if guard := self._calls.guard:
            guard.before_a_call((call.id, *trace[:2]), own.id)
        self._action = CallRecord(
            id=call.id,
            sandbox_id=self._launch.sandbox_id,
            argv=self._argv(begin),
            trace_id=trace.trace_id,
            span_id=trace.span_id,
            trace_given=call.trace_given,
            started_ns=time.time_ns(),
            after_seq=self._writer.sandbox.events,
            output_kept=self._launch.config.store_output and self._launch.options.recorded,
        )
        self._writer.write_call(self._action)

    def _end(self, action: CallRecord, end: End) -> None:
        action.argv = self._argv(end)
        if self._launch.options.recorded:
            action.url = shorten(self._redactor.head(end.url, _URL_CHARS), _URL_CHARS)
            action.hosts = [self._redactor.host(host[:255]) for host in end.hosts[:_MAX_HOSTS]]
            action.screenshot, why_not = self._screenshots.save(end.screenshot)
            end.remarks += [f"no screenshot: {why_not}"] * bool(why_not)
        if action.output_kept:
            action.stdout = self._kept(end.text)
            action.stderr = self._kept("\n".join(filter(None, [end.error, *end.remarks])))

        def settled() -> None:
            if self._action is action:
                self._hand_over(self._lineage, "launched")
                if guard := self._calls.guard:
                    guard.checkpoint()
                self._conclude(action, int(bool(end.error)))
                self._answer()

        self._backend.catch_up()
        self._calls.settle(settled)

    def _conclude(self, action: CallRecord, exit_code: int) -> None:
        self._action = None
        self._launch.processes.flush()
        action.ended_ns, action.exit_code = time.time_ns(), exit_code
        action.last_seq = self._writer.sandbox.events
        self._writer.write_call(action)

    def _hand_over(self, call: Call, attribution: str) -> None:
        processes = self._launch.processes
        self._backend.catch_up()
        processes.flush()
        for pid in call.pids & processes.by_pid.keys():
            processes.by_pid[pid].update(call=call, cause=Cause(*call.trace[:2], attribution))

    def _argv(self, message: Begin | End) -> list[str]:
        """A password is learnt too, so that it is redacted wherever it turns up later."""
        words = ["browser", *message.words]
        if password := message.password:
            redactor, is_long = self._redactor, len(password) >= MIN_SECRET_LENGTH
            self._learn(password, is_typed=True)
            mark = f"[REDACTED:supplied.password:{redactor.fingerprint(password)}]"
            words.append(mark if is_long else "[hidden]")
        return self._writer.stored_argv([encode(word) for word in words])

    def _learn(self, password: str, *, is_typed: bool) -> None:
        is_new = password not in self._redactor.known_values
        if (
            is_new
            and len(password) >= MIN_SECRET_LENGTH
            and self._learnt[is_typed] < _MAX_PASSWORDS
        ):
            self._learnt[is_typed] += 1
            self._redactor.learn_secret("password", password, "supplied")

    def _kept(self, text: str) -> str:
        output = KeptOutput(1)
        output.add(encode(text))
        return output.text(self._redactor)
