import socket

from sandtrail_probes.seccheck.packets import PacketReader, widen_the_senders_buffer


def test_packets_keep_their_bounds_and_an_empty_one_is_the_end():
    (sender, ours), reader = socket.socketpair(type=socket.SOCK_SEQPACKET), PacketReader()
    with ours:
        with sender:
            assert reader.read(ours.fileno()) == []
            for packet in (sent := [b"one", b"x" * 50_000, b"three"]):
                sender.send(packet)
            assert reader.read(ours.fileno()) == sent
        assert reader.read(ours.fileno())[0] == b""


def test_the_senders_buffer_is_found_among_its_descriptors():
    listener, sender, other = (
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(3)
    )
    with listener, sender, other:
        listener.bind("")  # the kernel picks a name
        listener.listen()
        sender.connect(listener.getsockname())
        with listener.accept()[0] as connection:
            assert widen_the_senders_buffer(connection, 50_000) == 50_000
        sizes = [each.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) for each in (sender, other)]
    assert sizes[0] == 50_000 != sizes[1]
