"""The command line that an engine gives an OCI runtime. It follows runc's."""

from typing import Final, NamedTuple

# The options that take their value as the next word.
_WITH_A_VALUE: Final = {
    "root", "log", "log-format", "criu", "rootless", "bundle", "b", "pid-file", "console-socket",
    "process", "p", "cwd", "env", "e", "user", "u", "format", "f", "interval", "preserve-fds",
    "resources", "r", "additional-gids", "g", "cap", "c",
}  # fmt: skip


class CommandLine(NamedTuple):
    general: list[str]  # before the verb
    verb: str
    own: list[str]  # the verb's options and operands
    values: dict[str, str]  # of all options
    container: str

    @classmethod
    def parse(cls, words: list[str]) -> "CommandLine":
        values: dict[str, str] = {}
        at = _skip_options(words, 0, values)
        operands = words[_skip_options(words, at + 1, values) :]
        verb = "".join(words[at : at + 1])
        return cls(words[:at], verb, words[at + 1 :], values, "".join(operands[:1]))

    @property
    def bundle(self) -> str:
        return self.values.get("bundle") or self.values.get("b") or "."


def _skip_options(words: list[str], at: int, values: dict[str, str]) -> int:
    while at < len(words) and words[at].startswith("-"):
        name, has_a_value, value = words[at].lstrip("-").partition("=")
        if name in _WITH_A_VALUE and not has_a_value:
            value = "".join(words[(at := at + 1) : at + 1])
        values[name], at = value, at + 1
    return at
