import stat
import sys

from sandtrail.home.layout import DAEMON_SOCKET, LAUNCH_SOCKET, Home, connect_to
from sandtrail_collector.api.system_sockets import SystemSockets
from tests.support import require_root


def test_every_user_finds_the_sockets_at_each_moment_of_a_restart(tmp_path):
    require_root()
    home, folder, modes = Home.open(tmp_path / "home"), tmp_path / "run", set()

    def look(*_):
        for path in (folder / DAEMON_SOCKET, folder / LAUNCH_SOCKET):
            modes.add(stat.filemode(path.stat().st_mode) if path.exists() else "missing")

    before = SystemSockets(home, folder, 1)
    before.close()
    before.api.close()
    sys.setprofile(look)  # runs around every call
    try:
        after = SystemSockets(home, folder, 1)
    finally:
        sys.setprofile(None)
    with after.api, connect_to(folder / DAEMON_SOCKET):
        after.close()
    assert modes == {"srw-rw-rw-"}
