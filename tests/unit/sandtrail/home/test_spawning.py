import socket
import time
from unittest import mock

import pytest

from sandtrail.home import spawning
from sandtrail.home.layout import Home


@pytest.mark.parametrize(("seconds", "is_used"), [(0, True), (600, False)])
def test_a_recorder_that_waited_through_a_long_pull_is_replaced(tmp_path, seconds, is_used):
    home, early = Home.open(tmp_path), socket.socket(socket.AF_UNIX)
    waiting = {home.path: (early, time.monotonic() - seconds)}
    with (
        mock.patch.multiple(spawning, _waiting=waiting, start_detached=mock.Mock()),
        spawning.start_recorder(home) as connection,
    ):
        assert (connection is early) == is_used == (early.fileno() >= 0)
