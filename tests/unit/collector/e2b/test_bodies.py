"""The parsers of request bodies give the same however the bytes arrive, and refuse bad ones."""

import asyncio
import gzip

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail_collector.e2b import cells
from sandtrail_collector.e2b.connect import frames_in
from sandtrail_collector.e2b.transfers import Form, unzipped
from sandtrail_collector.e2b.wire import Refusal


def parsed(parser, body, size=7):
    async def pieces():
        for start in range(0, len(body), size):
            yield body[start : start + size]

    async def collect():
        return [item async for item in parser(pieces())]

    return asyncio.run(collect())


async def files_in(chunks):
    form = Form(chunks, b"edge")
    while (name := await form.next_file()) is not None:
        yield name, b"".join([chunk async for chunk in form.content()])


def form_of(files):
    parts = [("other", ("x", b"ignored")), *(("file", file) for file in files)]
    headers = {"Content-Type": "multipart/form-data; boundary=edge"}
    return httpx.Request("POST", "http://localhost", files=parts, headers=headers).read()


@given(st.lists(st.binary(max_size=40)), st.integers(1, 50))
def test_frames(messages, size):
    body = b"".join(b"\0" + len(message).to_bytes(4, "big") + message for message in messages)
    assert parsed(frames_in, body, size) == messages


@given(
    st.lists(st.tuples(st.text('a/é ;="', min_size=1), st.binary(max_size=40))), st.integers(1, 50)
)
def test_forms(files, size):
    assert parsed(files_in, form_of(files), size) == files


def test_gzip_is_unpacked_in_pieces():
    pieces = parsed(unzipped, gzip.compress(bytes(2**24)), 2**16)
    assert sum(map(len, pieces)) == 2**24 and max(map(len, pieces)) <= 2**18


@pytest.mark.parametrize(
    ("parser", "body", "words"),
    [
        (frames_in, b"\1\0\0\0\0", "compressed"),
        (frames_in, b"\0\1\0\0\1", "up to 16 MiB"),
        (unzipped, gzip.compress(b"abc", mtime=0)[:-3], "ends within"),
        (unzipped, gzip.compress(b"abc", mtime=0) + b"more", "goes on"),
        (unzipped, b"plain text", "not gzip"),
        (files_in, form_of([("a", b"content")])[:-14], "ends before"),
        (files_in, b"--other\r\n", "malformed"),
        (files_in, b"--edge\r\nA: " + b"x" * 20_000, "headers hold|malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused(parser, body, words):
    with pytest.raises(Refusal, match=words):
        parsed(parser, body)


def test_a_slow_client_is_told_how_much_of_a_cells_output_it_missed():
    output = cells.Output()
    for text in ("x" * (cells.MAX_WAITING_CHARS + 1), "abc", "de"):
        output.add("stdout", text)
    assert [piece["text"][:40] for piece in output.take()] == [
        "x" * 40,
        "\n[… 5 characters left out …]\n",
    ]
    output.add("stdout", "again")
    assert [piece["text"] for piece in output.take()] == ["again"]
