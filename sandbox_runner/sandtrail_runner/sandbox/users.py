"""Who a command may run as. Another user must have no more on the host than the workload has."""

import os
import subprocess
from collections.abc import Callable
from typing import Final, NamedTuple

from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import COMMAND_IN_SANDBOX
from sandtrail.model.text import decode, encode, printable, shorten
from sandtrail.protocol import control
from sandtrail.protocol.control import STDOUT, Message
from sandtrail.protocol.frames import Frame
from sandtrail_runner.backends.backend import Done, Launch
from sandtrail_runner.sandbox.stand_in import Serve, StandIn

INIT_UID: Final = 65533
_MAX_ID: Final = 2**31 - 1
_MAX_PASSWD_BYTES: Final = 2**20
_MAX_LOOKUPS: Final = 16  # at once
_LOOKUP_SECONDS: Final = 30


class User(NamedTuple):
    uid: int
    gid: int
    home: bytes | None = None  # if it is not the workload's


def user_in(passwd: bytes, name: str) -> User:
    """By its name or number. A number needs no entry."""
    number = _number(wanted := encode(name))
    for fields in (line.split(b":") for line in passwd.split(b"\n") if b"\0" not in line):
        if len(fields) == 7 and (fields[0] == wanted or (number and fields[2] == wanted)):
            uid, gid = _number(fields[2]), _number(fields[3])
            if uid is not None and gid is not None:
                return User(uid, gid, fields[5][:4096])
    if number is None:
        raise SandtrailError("the sandbox's /etc/passwd has no such user")
    return User(number, number, b"/")


def _number(text: bytes) -> int | None:
    return int(text) if text.isdigit() and len(text) <= 10 and int(text) <= _MAX_ID else None


class _Reading(StandIn):
    def __init__(self, done: Callable[[bytes, str | None], None]) -> None:
        super().__init__()
        self._done, self._text = done, bytearray()

    def send(self, frame: Frame) -> None:
        if frame.type == Message.DATA and frame.subject == STDOUT:
            self._text += frame.payload[: _MAX_PASSWD_BYTES - len(self._text)]
        elif frame.type in (Message.REPLY, Message.ERROR):
            failure = frame.payload.decode() if frame.type == Message.ERROR else None
            self._done(bytes(self._text), failure)


class Users:
    """Looks each name up once. The workload can write /etc/passwd, so the numbers are checked."""

    def __init__(self, launch: Launch, serve: Serve) -> None:
        self._launch, self._serve = launch, serve
        self._workload = own = User(launch.layout.uid, launch.layout.gid)
        self.known: dict[str | None, User] = {None: own, str(own.uid): own}
        if not own.uid:
            self.known["root"] = own
        self._waiting: dict[str, list[Done]] = {}

    def look_up(self, name: str, traceparent: str | None, done: Done) -> None:
        """Unless `done` gets a refusal, the name is `known` by then."""
        if name in self._waiting:
            self._waiting[name].append(done)
        elif len(self._waiting) >= _MAX_LOOKUPS:
            done(f"{_MAX_LOOKUPS} users are being looked up already; wait")
        else:
            self._waiting[name] = [done]
            if name in ("root", "0"):
                self._check(name, User(0, 0))
                return
            request = control.Exec(
                argv=[COMMAND_IN_SANDBOX.encode(), b"read", b"/etc/passwd"],
                operation=[b"look-up-user", encode(name[:256])],
                traceparent=traceparent, timeout=_LOOKUP_SECONDS, kept_bytes=0,
            )  # fmt: skip
            self._serve(_Reading(lambda text, failure: self._found(name, text, failure)), request)

    def _found(self, name: str, passwd: bytes, failure: str | None) -> None:
        try:
            if failure:
                raise SandtrailError(failure)
            user = user_in(passwd, name)
        except SandtrailError as error:
            self._answer(name, None, str(error))
        else:
            self._check(name, user)

    def _check(self, name: str, user: User) -> None:
        if user.uid == self._workload.uid:
            self._answer(name, self._workload, None)
        elif why := self._why_not(user):
            cure = f"leave `user` out to run as uid {self._workload.uid}"
            self._answer(name, None, f"{why}; {cure}")
        else:
            self._search_the_host(user, lambda failure: self._answer(name, user, failure))

    def _why_not(self, user: User) -> str | None:
        options = self._launch.options
        if not user.uid:
            return "it would be root on the host's files too"
        if user.uid == INIT_UID:
            return "that uid is the init's"
        if not options.capabilities.has_own_users:
            return f"{options.backend} has only one user, and gvisor has more"
        if not self._launch.has_other_users:
            return "only a guarded sandbox that root has started has more than one user"
        return None

    def _search_the_host(self, user: User, done: Done) -> None:
        """A user who owns nothing in the mounts has there only the rights that everybody has."""
        loop, binds = self._launch.loop, self._launch.layout.binds
        owns = ["-uid", str(user.uid)]
        owns += ["-o", "-gid", str(user.gid)] * (user.gid != self._workload.gid)
        is_private = ["!", "-perm", "-004", "-o", "-type", "d", "!", "-perm", "-001"]
        searches = [
            ["find", *sources, "-ignore_readdir_race", "(", *owns, ")", *more, "-print", "-quit"]
            for read_only, more in ((False, []), (True, ["(", *is_private, ")"]))
            if (sources := [bind.source for bind in binds if bind.read_only == read_only])
        ]

        def search() -> None:
            try:
                find = subprocess.Popen(
                    searches.pop(0), stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                    stdin=subprocess.DEVNULL, env={"PATH": os.defpath},
                )  # fmt: skip
            except OSError as error:
                done(f"the host's `find` is needed to check that user: {error.strerror}")
                return
            assert find.stdout
            fd = find.stdout.fileno()
            os.set_blocking(fd, False)
            loop.watch(fd, lambda: judge(find, fd))

        def judge(find: subprocess.Popen[bytes], fd: int) -> None:
            try:
                said = os.read(fd, 4096)
            except BlockingIOError:
                return
            loop.forget(fd)
            with find:
                if said:
                    find.kill()
            if said.startswith(b"/"):
                done("it or its group owns files that the host shares; use an id that owns none")
            elif said or find.returncode:
                done(f"the host's mounts could not be searched: {shorten(decode(said), 200)}")
            else:
                search() if searches else done(None)

        search()

    def _answer(self, name: str, user: User | None, failure: str | None) -> None:
        if user and not failure:
            self.known[name] = user
        for done in self._waiting.pop(name):
            done(failure and printable(f"cannot run as {shorten(name, 64)}: {failure}"))
