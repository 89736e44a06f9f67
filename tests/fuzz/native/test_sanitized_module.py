"""The recorder's C module under sanitizers: the kept cases, and a few seeded mutations."""

import shutil

import pytest

from tests.fuzz.c.targets import has_the_runtime
from tests.fuzz.native import sanitized
from tests.support import require


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    require(has_the_runtime(), "needs clang and libclang-rt-dev")
    sanitized.compile_into(
        folder := tmp_path_factory.mktemp("native"), sanitized.SOURCES.glob("*.c")
    )
    return folder


def replay(folder):
    library, runtime = sanitized.link(folder), sanitized.clangs_runtime()
    options = {"capture_output": True, "text": True, "timeout": 120}
    return sanitized.run(library, runtime, "tests.fuzz.native.replay", **options)


def test_no_fault(objects):
    outcome = replay(objects)
    assert outcome.returncode == 0, outcome.stderr
    assert tuple(outcome.stdout.split()) == sanitized.TARGETS


def test_a_planted_read_past_the_end_of_a_python_object_is_caught(objects, tmp_path):
    shutil.copytree(objects, tmp_path, dirs_exist_ok=True)
    sound, planted = "(struct span){ data, size }", "(struct span){ data, size + 2 }"
    source = (sanitized.SOURCES / "objects.c").read_text()
    assert sound in source
    (tmp_path / "objects.c").write_text(source.replace(sound, planted))
    sanitized.compile_into(tmp_path, ["objects.c"])
    assert "AddressSanitizer: heap-buffer-overflow" in replay(tmp_path).stderr
