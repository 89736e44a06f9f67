"""How a handler states its arguments: `@takes(REF, JSON, switch("--all", "…"))`."""

import argparse
from collections.abc import Callable
from typing import Any, Final, NamedTuple, NoReturn

from sandtrail.model.errors import SandtrailError

Argument = Callable[[Any], object]  # adds itself to a parser, or to a group of one
Handler = Callable[[argparse.Namespace], int]


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise SandtrailError(f"{message}; see `{self.prog} --help`")


class Command(NamedTuple):
    handler: Handler
    arguments: tuple[Argument, ...]
    usage: str | None

    def parse(self, name: str, summary: str, words: list[str]) -> argparse.Namespace:
        parser = Parser(prog=f"sandtrail {name}", description=summary, usage=self.usage)
        _add(parser, self.arguments)
        found = argparse.Namespace(subcommand=name, handler=self.handler)
        if COMMAND in self.arguments and "--" in words:  # argparse drops a -- from within it
            parser.parse_args(words[: words.index("--")], found)
            found.command += words[words.index("--") + 1 :]
            return found
        # argparse gives up on an optional word at the first option, unless it is told to mix them.
        is_mixed = OPTIONAL_PATH in self.arguments and "--" not in words
        return (parser.parse_intermixed_args if is_mixed else parser.parse_args)(words, found)


def takes(*arguments: Argument, usage: str | None = None) -> Callable[[Handler], Command]:
    return lambda handler: Command(handler, arguments, usage)


def argument(usage: str, help: str | None = None, **options: Any) -> Argument:
    """`usage` is its flags or its name, and then what stands for its value: `-o --output FILE`."""
    first, *rest = usage.split()
    names = [first, *(word for word in rest if word.startswith("-"))]
    if rest and not rest[-1].startswith("-"):
        options["metavar"] = rest[-1]
    return lambda parser: parser.add_argument(*names, help=help, **options)


def switch(flags: str, help: str) -> Argument:
    return argument(flags, help, action="store_true")


def repeated(usage: str, help: str) -> Argument:
    return argument(usage, help, action="append", default=[])


def choice(
    flag: str, choices: tuple[str, ...], help: str | None = None, **options: Any
) -> Argument:
    return argument(flag, help, type=str.lower, choices=choices, **options)


def group(title: str, *arguments: Argument) -> Argument:
    return lambda parser: _add(parser.add_argument_group(title), arguments)


def one_of(*arguments: Argument) -> Argument:
    return lambda parser: _add(parser.add_mutually_exclusive_group(required=True), arguments)


def _add(parser: Any, arguments: tuple[Argument, ...]) -> None:
    for add in arguments:
        add(parser)


_REF: Final = "a sandbox's name (its latest use), its id, or a trace id"
REF: Final = argument("ref REF", _REF)
OPTIONAL_REF: Final = argument("ref REF", f"{_REF}; default: all", nargs="?")
NAME: Final = argument("name NAME")
COMMAND: Final = argument("command", argparse.SUPPRESS, nargs="*")
OPTIONAL_PATH: Final = argument("path PATH", "only this file or folder", nargs="?")
JSON: Final = switch("--json", "print JSON")
CALL: Final = argument(
    "--call N", "only this call: its number, or six characters of its or its span's id"
)
KEY: Final = argument("--key FILE", "the public key of the home that made it")
ADDRESS: Final = (
    argument("--host", "any but loopback needs TLS", default="127.0.0.1"),
    argument("--tls-cert FILE", "the certificate and its chain"),
    argument("--tls-key FILE"),
)
