"""The fuzzer's targets, without the fuzzer."""

import random
import sys
import traceback

import pytest

from tests.fuzz.inputs import kept_cases, mutated, nested, starting_inputs
from tests.fuzz.targets import TARGETS
from tests.support import otlp_json, otlp_span
from tests.unit.probes.builders import NEXT


@pytest.mark.parametrize(
    ("name", "case"), [(name, case) for name in TARGETS for case in kept_cases(name)]
)
def test_a_kept_case(name, case):
    TARGETS[name](kept_cases(name)[case])


@pytest.mark.parametrize("name", TARGETS)
def test_seeded_mutations(name):
    chance, inputs = random.Random(name), starting_inputs(name)
    for data in inputs:
        TARGETS[name](data)
    for _ in range(40):
        TARGETS[name](mutated(mutated(chance.choice(inputs), chance), chance)[:20_000])


def _chat_span(key, value):
    return otlp_json(otlp_span("ab" * 16, 1, {"gen_ai.operation.name": "chat", key: value}))


@pytest.mark.parametrize(
    ("name", "around"),
    [
        ("hook", b'{"hook_event_name":"PreToolUse","tool_input":%s}'),
        ("hook", b'{"hook_event_name":"PreToolUse","tool_input":{"command":[%s]}}'),
        ("model_traffic", b"chat" + NEXT + b'{"messages":[{"role":"tool","content":%s}]}'),
        ("model_traffic", b"chat" + NEXT + NEXT + b'{"error":%s}'),
        ("otlp_request", _chat_span("gen_ai.input.messages", '[{"role":%s}]')),
        ("cell_result", b'{"kind":"execute_result","data":{"text/plain":%s}}'),
        ("command_matching", b'{"command":[%s]}'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_json_that_is_just_shallow_enough_to_be_read(name, around):
    """Writing it out again takes more stack. Which depth that hits depends on the caller."""
    room = sys.getrecursionlimit() - len(traceback.extract_stack())
    for depth in range(room - 50, room):
        TARGETS[name](around % nested(depth))
