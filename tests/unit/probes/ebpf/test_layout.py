import struct
import subprocess

from sandtrail_probes.ebpf import layout
from tests.support import CHECKOUT


def test_the_c_and_python_layouts_agree(tmp_path):
    expected = {f"RECORD_{m.name}": m.value for m in layout.Record} | {
        f"HANDLE_{m.name}": m.value for m in layout.Handle
    }
    expected["NO_ARGUMENT"] = layout.NO_ARGUMENT
    for name in ("record", "rule", "settings"):
        offset = 0
        for field, form in getattr(layout, f"{name.upper()}_FIELDS").items():
            expected[f"__builtin_offsetof(struct {name}, {field})"] = offset
            expected[f"sizeof(((struct {name} *)0)->{field})"] = struct.calcsize(f"={form}")
            offset += struct.calcsize(f"={form}")
        expected[f"sizeof(struct {name})"] = getattr(layout, name.upper()).size
    checks = "".join(
        f'_Static_assert({term} == {value}, "{term}");\n' for term, value in expected.items()
    )
    (tmp_path / "check.c").write_text(f'#include "{CHECKOUT}/probes/bpf/record.h"\n{checks}')
    subprocess.run(["cc", "-fsyntax-only", tmp_path / "check.c"], check=True)
