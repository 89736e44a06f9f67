"""Compiles the C programs that ship inside the wheel. Everything else is in pyproject.toml."""

import os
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
    ("sandtrail_probes", "sandtrail", "probes/tools"),
    ("sandtrail_runner", "keeper", "sandbox_runner/keeper"),
]
# Static, because the init runs inside images that have any C library or none.
C_FLAGS = ["-static", "-s", "-O2", "-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra"]


class BuildWithPrograms(build_py):
    def run(self) -> None:
        super().run()
        compiler = shlex.split(os.environ.get("CC", "cc"))
        if not shutil.which(compiler[0]):
            raise SystemExit("Sandtrail needs a C compiler to build: apt install gcc libc6-dev")
        for package, program, folder in PROGRAMS:
            in_place = Path(self.get_package_dir(package))
            output = (in_place if self.editable_mode else Path(self.build_lib, package)) / "bin"
            output.mkdir(parents=True, exist_ok=True)
            sources = sorted(Path(folder).glob("*.c"))
            subprocess.run([*compiler, *C_FLAGS, *sources, "-o", output / program], check=True)


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class AnyPythonWheel(bdist_wheel):
    """The programs depend on the processor, not on the Python version."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=PlatformDistribution,
    cmdclass={"build_py": BuildWithPrograms, "bdist_wheel": AnyPythonWheel},
)
