"""The small parsers and codecs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.home.config import load_config
from sandtrail.model import text
from sandtrail.model.errors import SandtrailError
from sandtrail.model.tracecontext import TraceContext
from sandtrail.options.sandbox import checked_options
from sandtrail.protocol.frames import Frame, FrameError, FrameReader


@given(
    st.lists(st.builds(Frame, st.integers(0, 9), st.integers(0, 2**32 - 1), st.binary())),
    st.integers(1, 30),
)
def test_frames_survive_any_cutting(frames, size):
    stream, reader = b"".join(frame.pack() for frame in frames), FrameReader()
    assert [
        f for at in range(0, len(stream), size) for f in reader.feed(stream[at : at + size])
    ] == frames


def test_an_oversized_frame_is_refused_at_its_header():
    with pytest.raises(FrameError):
        FrameReader().feed(b"\xff" * 12)


@given(st.binary())
def test_escaped_bytes_can_be_recovered(raw):
    escaped = text.escape_bytes(text.decode(raw)).encode()
    assert escaped.decode("unicode_escape").encode("latin-1") == raw


@given(st.text() | st.binary().map(text.decode))
def test_printable_text_is_printable(captured):
    assert text.printable(captured).isprintable()


TRACE, SPAN = "ab" * 16, "cd" * 8


@pytest.mark.parametrize(
    ("header", "normal"),
    [
        (f"00-{TRACE}-{SPAN}-03", f"00-{TRACE}-{SPAN}-03"),
        (f"7a-{TRACE}-{SPAN}-f1-more", f"00-{TRACE}-{SPAN}-01"),
        *(
            (invalid, None)
            for invalid in (
                f"00-{TRACE}-{SPAN}-01-more", f"ff-{TRACE}-{SPAN}-01", f"00-{TRACE.upper()}-{SPAN}-01",
                f"00-{'0' * 32}-{SPAN}-01", f"00-{TRACE}-{'0' * 16}-01", f"00-{TRACE}-{SPAN}-01\n", "",
            )
        ),
    ],
)  # fmt: skip
def test_traceparent(header, normal):
    context = TraceContext.parse(header)
    assert (context and context.traceparent()) == normal


@given(st.integers(64, 10**6), st.sampled_from(["M", "m", "MB", "MiB", " mb"]))
def test_memory_sizes(number, unit):
    assert checked_options(memory=f"{number}{unit}").memory == number * 2**20


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_configuration_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "c").write_bytes("\r\n\r\nRedact = ['é']  \r\n".encode(encoding))
    assert load_config(tmp_path / "c").redact == ["é"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("redcat = []", "did you mean redact"),
        ("redact = 'x'", "array"),
        ("version = 2", "upgrade"),
        ("[", "TOML"),
    ],
)
def test_a_bad_configuration(tmp_path, content, words):
    (tmp_path / "c").write_text(content)
    with pytest.raises(SandtrailError, match=words):
        load_config(tmp_path / "c")
