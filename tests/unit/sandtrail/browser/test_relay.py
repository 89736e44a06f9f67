import asyncio

from sandtrail.browser.actions import Action
from sandtrail.browser.recognition import Intent
from sandtrail.browser.relay import Relay, Services


class PasswordField:
    async def ask(self, function):
        return {"kind": "field", "name": "Word", "isPlain": False}


class Begun(list):
    open = None

    async def begin(self, action):
        self.append(action)
        self.open = action


def test_a_password_that_is_typed_with_a_long_pause_is_still_known_whole():
    actions, tab = Begun(), PasswordField()
    relay = Relay(Services(None, actions, lambda: None, None), None)

    async def type_it():
        for piece in ("plu", "m42"):
            for key in piece:
                await relay._action_for(Intent("type", key, goes_on=True), tab)
            actions.open = None

    asyncio.run(type_it())
    words = ["type", "field", "Word"]
    assert [action.for_the_record() for action in actions] == [(words, "plu"), (words, "plum42")]


def test_a_password_that_is_corrected_with_backspace_is_known_as_it_ends_up():
    actions, tab = Begun(), PasswordField()
    relay = Relay(Services(None, actions, lambda: None, None), None)

    async def type_it():
        for key in "pluxy<<m421<":
            intent = (
                Intent("press", "Backspace") if key == "<" else Intent("type", key, goes_on=True)
            )
            await relay._action_for(intent, tab)

    asyncio.run(type_it())
    assert [(words[0], password) for words, password in map(Action.for_the_record, actions)] == [
        ("type", "pluxy"), ("press", "plux"), ("press", "plu"), ("type", "plum421"), ("press", "plum42"),
    ]  # fmt: skip
