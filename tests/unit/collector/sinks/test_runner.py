import threading
from types import SimpleNamespace

import pytest

from sandtrail.home.layout import Home
from sandtrail_collector.sinks.runner import (
    DatabaseSender,
    DeliveryError,
    Round,
    Sender,
    StopSending,
)


class Scripted(Sender):
    title = "the test"
    longest_backoff_seconds = 3

    def __init__(self, folder, *steps):
        super().__init__(Home.open(folder))
        self.steps = list(steps)

    def _send_due(self):
        if isinstance(step := self.steps.pop(0), Exception):
            raise step
        return step


def test_the_pause_doubles_up_to_its_limit_and_a_success_resets_it(tmp_path, caplog):
    down = DeliveryError("down")
    sender = Scripted(tmp_path, down, down, down, down, Round(), down)
    assert [sender.run_round() for _ in range(4)] == [1, 2, 3, 3]
    assert (sender.failures, sender.lag.is_behind) == (4, True)
    assert sender.problem == "the test is failing, and will resume: down"
    assert sender.run_round() == 0.5
    assert (sender.problem, sender.lag.seconds) == (None, 0)
    assert caplog.messages == ["the test is failing, and will resume: down", "the test has resumed"]
    assert sender.run_round() == 1


def test_more_is_sent_at_once_but_what_is_blocked_waits(tmp_path):
    sender = Scripted(tmp_path, Round(has_more=True), Round(is_blocked=True, problem="stuck"))
    assert sender.run_round() == 0 and sender.lag.is_behind
    assert sender.run_round() == 0.5 and sender.lag.is_behind
    assert (sender.problem, sender.failures) == ("stuck", 0)


def test_an_unexpected_error_is_told_only_to_the_log(tmp_path, caplog):
    sender = Scripted(tmp_path, KeyError("private"))
    sender.run_round()
    assert "daemon.log" in sender.problem and "private" not in sender.problem
    assert "KeyError: 'private'" in caplog.text


def test_the_thread_runs_rounds_until_it_is_stopped(tmp_path):
    sender = Scripted(tmp_path, Round(has_more=True), StopSending(), Round())
    sender.start()
    sender._thread.join()
    assert (sender.steps, sender.failures) == ([Round()], 0)


def test_close_ends_a_round_at_its_next_check(tmp_path):
    is_sending = threading.Event()

    class Endless(Scripted):
        def _send_due(self):
            is_sending.set()
            while True:
                self._stop_if_closing()

    sender = Endless(tmp_path)
    sender.start()
    is_sending.wait()
    sender.close()
    assert not sender._thread.is_alive() and not sender.failures


class Ingester:
    inserts = 0


@pytest.mark.parametrize("first_result", [False, DeliveryError("down")])
def test_rows_are_read_only_after_an_insert_a_rebuild_or_an_unfinished_round(
    tmp_path, first_result
):
    database, results, looks = SimpleNamespace(ingester=Ingester()), [first_result], []

    class Counting(DatabaseSender):
        title = "the test"

        def _send_rows(self, _):
            looks.append(1)
            if isinstance(result := results.pop() if results else True, Exception):
                raise result
            return result

    def looks_in_three_rounds():
        looks.clear()
        for _ in range(3):
            sender.run_round()
        return len(looks)

    sender = Counting(Home.open(tmp_path), lambda: database)
    assert looks_in_three_rounds() == 2
    assert looks_in_three_rounds() == 0
    database.ingester = Ingester()
    assert looks_in_three_rounds() == 1
    database.ingester.inserts += 1
    assert looks_in_three_rounds() == 1
