from smolagents import ChatMessage, CodeAgent, LogLevel, Model

from sandtrail.adapters.smolagents import SandtrailExecutor


class Scripted(Model):
    def __init__(self, *actions):
        super().__init__(model_id="scripted")
        self.actions, self.last_seen = iter(actions), []

    def generate(self, messages, **_):
        self.last_seen.append(str(messages[-1].content))
        return ChatMessage("assistant", f"<code>{next(self.actions)}</code>")


def test_a_code_agent(box, client, only_run):
    model = Scripted(
        "total = len(text)\nopen('total.txt', 'w').write(str(total))",
        "print('before')\n1 / 0",
        "final_answer({'total': total})",
        "final_answer(total + 1)",
    )
    agent = CodeAgent([], model, executor=SandtrailExecutor(box), verbosity_level=LogLevel.OFF)
    assert agent.run("Count it.", additional_args={"text": "x" * 200_000}) == {"total": 200_000}
    assert all(word in model.last_seen[2] for word in ("before", "ZeroDivisionError"))

    (write, failure, answer), shown = only_run(box.id)
    assert write.effects.created == ["/workspace/total.txt"]
    assert failure.error == "ZeroDivisionError: division by zero"
    assert answer.output == "{'total': 200000}"
    assert [call.failure for call in client.account(box.id).numbered][-2:] == [failure.error, None]
    assert "send_tools final_answer" in shown
    assert "class Tool" not in shown
    assert any("class Tool" in call.argv[1] for call in client.account(box.id).calls)

    assert agent.run("And one more.") == 200_001
    assert len({c.trace_id for c in client.account(box.id).calls if c.trace_given}) == 2
