"""Compiles the C code that ships inside the wheel. Everything else is in pyproject.toml."""

import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

# Package, program, folder of its sources.
PROGRAMS = [
    ("sandtrail_probes", "init", "probes/init"),
    ("sandtrail_probes", "preinit", "probes/preinit"),
    ("sandtrail_probes", "sandtrail", "probes/tools"),
    ("sandtrail_probes", "relay", "probes/node"),
    ("sandtrail_runner", "supervisor", "sandbox_runner/supervisor"),
]
ANY_C_FLAGS = ["-s", "-O2", "-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra"]
# Static, because the init runs inside images that have any C library or none.
C_FLAGS = ["-static", *ANY_C_FLAGS]
MODULE_FLAGS = ["-shared", "-fPIC", "-fvisibility=hidden", "-fno-plt", *ANY_C_FLAGS]
BPF_FLAGS = ["-target", "bpfel", "-c", "-O2", "-g", "-Wall", f"-DTARGET_{os.uname().machine}"]


class BuildWithPrograms(build_py):
    def run(self) -> None:
        super().run()
        try:
            self.build_programs()
        except (OSError, subprocess.CalledProcessError) as error:
            # An editable install would pass over any other exception, and keep the old programs.
            raise SystemExit(f"Sandtrail's programs cannot be built: {error}") from error

    def build_programs(self) -> None:
        compiler = shlex.split(os.environ.get("CC", "cc"))
        for tool in (compiler[0], "clang"):  # only clang compiles eBPF
            if not shutil.which(tool):
                raise SystemExit(f"The build needs {tool}: apt install clang gcc libc6-dev")
        for package, program, folder in PROGRAMS:
            output = self.output_of(package)
            sources = sorted(Path(folder).rglob("*.c"))
            subprocess.run([*compiler, *C_FLAGS, *sources, "-o", output / program], check=True)
        self.build_native_module(compiler)
        self.build_guest_agent(compiler)
        # They go where every sandbox sees them.
        for kernel in (
            "probes/sandtrail_probes/kernel.py",
            "sandbox_runner/sandtrail_runner/rootfs/plain_kernel.py",
            "probes/node/kernel.cjs",
            "probes/node/cell_source.cjs",
        ):
            shutil.copy(kernel, self.output_of("sandtrail_probes"))
        probes = self.output_of("sandtrail_probes") / "probes.bpf.o"
        subprocess.run(["clang", *BPF_FLAGS, "probes/bpf/probes.bpf.c", "-o", probes], check=True)

    def build_native_module(self, compiler: list[str]) -> None:
        output = self.output_of("sandtrail_probes").parent / "native.abi3.so"
        output.unlink(missing_ok=True)  # a running recorder keeps the old file
        sources = sorted(Path("probes/native").glob("*.c"))
        subprocess.run([*compiler, *MODULE_FLAGS, *sources, "-o", output], check=True)

    def build_guest_agent(self, compiler: list[str]) -> None:
        """Only Firecracker needs it, so without libbpf's archive the rest still installs."""
        archives = {
            name: subprocess.getoutput(shlex.join([*compiler, f"-print-file-name=lib{name}.a"]))
            for name in ("bpf", "elf", "z", "zstd")
        }
        found = [path for path in archives.values() if os.path.isabs(path)]
        if not all(archives[name] in found for name in ("bpf", "elf", "z")):
            self.warn("no libbpf.a, libelf.a or libz.a, so --backend firecracker will not work")
            return
        shared = ["sandbox_runner/supervisor/backpressure.c", "sandbox_runner/supervisor/filter.c"]
        sources = [*sorted(Path("sandbox_runner/guest").glob("*.c")), *shared]
        output = self.output_of("sandtrail_runner") / "guest"
        subprocess.run([*compiler, *C_FLAGS, *sources, *found, "-o", output], check=True)

    def output_of(self, package: str) -> Path:
        in_place = Path(self.get_package_dir(package))
        folder = (in_place if self.editable_mode else Path(self.build_lib, package)) / "bin"
        folder.mkdir(parents=True, exist_ok=True)
        return folder


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class AnyPythonWheel(bdist_wheel):
    """The programs depend on the processor, and the module only on Python's stable ABI."""

    def get_tag(self) -> tuple[str, str, str]:
        return "cp311", "abi3", super().get_tag()[2]


if platform.system() == "Linux":
    setup(
        distclass=PlatformDistribution,
        cmdclass={"build_py": BuildWithPrograms, "bdist_wheel": AnyPythonWheel},
    )
else:
    setup()  # no sandbox can run here, and a client of another machine needs no programs
