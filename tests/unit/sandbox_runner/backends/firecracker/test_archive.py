import contextlib
import io
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail_runner.backends.firecracker.archive import ENTRY, ArchiveError, header, read_archive


@pytest.mark.parametrize(
    "entry",
    [
        header(b"..", 1, stat.S_IFDIR),
        header(b"a/b", 1, stat.S_IFREG),
        header(b"device", 1, stat.S_IFBLK),
        header(b"huge", 1, stat.S_IFREG, 2**60),
        header(b"twice", 1, stat.S_IFREG) * 2,
        header(b"link", 1, stat.S_IFLNK, 1) + b"/" + header(b"through", 2, stat.S_IFREG),
    ],
)
def test_a_hostile_archive_is_refused(entry):
    with pytest.raises(ArchiveError):
        read_archive(io.BytesIO(header(b"w", 0, stat.S_IFDIR) + entry + bytes(ENTRY.size)))


@given(st.integers(0, 200), st.binary(max_size=8))
def test_a_damaged_archive_is_refused_or_harmless(place, damage):
    whole = header(b"w", 0, stat.S_IFDIR) + header(b"file", 1, 0o106755, 3) + b"abc" + bytes(64)
    with contextlib.suppress(ArchiveError):
        pending = [read_archive(io.BytesIO(whole[:place] + damage + whole[place + len(damage) :]))]
        for folder in pending:
            for name, item in folder.items():
                assert b"/" not in name and name != b".." and not item.mode & 0o6000
                pending.append(item.children)


@pytest.mark.parametrize(("given_ns", "kept_ns"), [(10**19, 2**63 - 1), (-(10**19), -(2**63))])
def test_a_time_that_does_not_fit_becomes_the_nearest_that_does(given_ns, kept_ns):
    whole = header(b"w", 0, stat.S_IFDIR, 0, given_ns) + bytes(ENTRY.size)
    assert read_archive(io.BytesIO(whole))[b"w"].modified_ns == kept_ns
