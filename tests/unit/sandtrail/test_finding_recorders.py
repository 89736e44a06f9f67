from sandtrail.home.layout import Home, listen_at
from sandtrail.protocol.client import connect_to_recorder
from sandtrail.protocol.control import SOCKET_NAME


def test_an_id_leads_to_its_sandbox_although_another_has_it_as_a_name(tmp_path):
    home, sandbox_id = Home.open(tmp_path), "ab" * 10
    for name in ("first", sandbox_id):
        (home.live / name).mkdir()
    (home.live / "first" / sandbox_id).touch()
    with (
        listen_at(home.live / "first" / SOCKET_NAME) as first,
        listen_at(home.live / sandbox_id / SOCKET_NAME),
        connect_to_recorder(home, sandbox_id) as connection,
    ):
        first.setblocking(False)
        with first.accept()[0] as accepted:
            connection.sendall(b"x")
            assert accepted.recv(1) == b"x"
