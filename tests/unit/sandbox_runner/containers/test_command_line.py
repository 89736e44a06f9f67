import random

import pytest

from sandtrail_runner.containers.command_line import CommandLine


@pytest.mark.parametrize("seed", range(50))
def test_the_verb_and_the_id_are_found_however_options_are_spelled(seed):
    chance, values = random.Random(seed), {}

    def options(*names):
        words = []
        for name in chance.sample(names, chance.randrange(len(names) + 1)):
            dashes = chance.choice(["-", "--"])
            if name.endswith("?"):
                words.append(dashes + name[:-1])
                continue
            value = values[name] = chance.choice(["create", "/a b", "--x", "k=v"])
            words += chance.choice([[f"{dashes}{name}={value}"], [dashes + name, value]])
        return words

    general = options("root", "log", "log-format", "systemd-cgroup?")
    own = [*options("process", "pid-file", "console-socket", "detach?", "all?"), "c1", "9"]
    line = CommandLine.parse([*general, "kill", *own])
    assert (line.general, line.verb, line.own, line.container) == (general, "kill", own, "c1")
    assert values.items() <= line.values.items()


def test_a_question_for_the_version_has_no_verb():
    assert CommandLine.parse(["--version"])[:3] == (["--version"], "", [])
