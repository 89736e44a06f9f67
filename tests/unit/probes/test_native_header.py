"""probes/native/python.h declares what Python's own headers declare."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests.support import CHECKOUT, require

HEADER = CHECKOUT / "probes/native/python.h"
REAL = "#define Py_LIMITED_API 0x030b0000\n#include <Python.h>\n#include <structmember.h>\n"
MEMBERS = {
    "PyObject": "ob_type",  # the count before it, which the module never reads, has changed its size
    "PyMemberDef": "name type offset flags doc",
    "PyMethodDef": "ml_name ml_meth ml_flags ml_doc",
    "PyModuleDef": "m_base.m_init m_base.m_index m_base.m_copy m_name m_doc m_size m_methods "
    "m_slots m_traverse m_clear m_free",
    "Py_buffer": "buf obj len itemsize readonly ndim format shape strides suboffsets internal",
}


@pytest.fixture
def compiled():
    headers = Path(sysconfig.get_path("include"))
    require((headers / "Python.h").exists(), "needs python3-dev")

    def to_assembly(source):
        command = ["cc", "-S", "-Werror", f"-I{headers}", "-xc", "-", "-o", "-"]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return to_assembly


def test_each_function_is_in_the_stable_abi_with_the_same_signature(compiled):
    functions = re.findall(r"\b(Py\w+)\(.*\);", own := HEADER.read_text())
    assert len(functions) > 40
    declared_already = "".join(f"void *use_{name} = &{name};\n" for name in functions)
    constants = re.findall(r"(?m)^#define (\w+) \w+$", own)  # their values are compared below
    forgotten = "".join(f"#undef {name}\n" for name in constants)
    compiled(f'{REAL}{declared_already}{forgotten}#include "{HEADER}"\n')


def test_the_structures_and_constants_are_the_same(compiled):
    numbers = re.findall(r"(?m)^#define (\w+) \w+$", HEADER.read_text())
    for name, members in MEMBERS.items():
        numbers.append(f"sizeof({name})")
        for member in members.split():
            numbers += [f"offsetof({name}, {member})", f"sizeof((({name} *)0)->{member})"]
    table = f"#include <stddef.h>\nlong numbers[] = {{ {', '.join(numbers)} }};\n"
    own, real = (compiled(start + table) for start in (f'#include "{HEADER}"\n', REAL))
    assert own == real
