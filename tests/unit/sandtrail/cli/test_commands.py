import pytest

from sandtrail.cli.commands import COMMANDS, GROUPS, parse
from sandtrail.model.errors import SandtrailError


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_its_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        parse([name, "--help"])
    assert COMMANDS[name][1][:30] in capsys.readouterr().out


def test_the_help_lists_each_command_once_under_its_job(capsys):
    with pytest.raises(SystemExit, match="0"):
        parse(["--help"])
    sections = capsys.readouterr().out.split("\n\n")[2:-1]
    listed = {s.splitlines()[0]: [line.split()[0] for line in s.splitlines()[1:]] for s in sections}
    assert listed == {f"{job}:": [row[0] for row in rows] for job, rows in GROUPS.items()}
    assert sum(map(len, listed.values())) == len(COMMANDS)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            "exec a --cwd d -- git log -- f",
            {"name": "a", "cwd": "d", "command": ["git", "log", "--", "f"]},
        ),
        ("exec a ls", {"command": ["ls"]}),
        ("run --name a ls --all", {"name": "a", "command": ["ls", "--all"]}),
        ("restore a --yes f", {"ref": "a", "path": "f", "yes": True}),
        ("restore --yes a -- -f", {"ref": "a", "path": "-f", "yes": True}),
        ("export a -o - --format JSONL", {"output": "-", "format": "jsonl"}),
        ("token create me --role Operator", {"action": "create", "name": "me", "role": "operator"}),
    ],
)
def test_words_become_arguments(words, expected):
    assert expected.items() <= vars(parse(words.split())).items()


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("shw", "did you mean show"),
        ("show", "sandtrail show --help"),
        ("ls --al", "--al"),
        ("--frob", "--help"),
    ],
)
def test_a_mistake_names_the_cure(words, hint):
    with pytest.raises(SandtrailError, match=hint):
        parse(words.split())
