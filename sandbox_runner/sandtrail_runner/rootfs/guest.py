"""Where the built guest is kept, and what it holds."""

from pathlib import Path
from typing import Final

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError

AGENT_PROGRAM: Final = Path(__file__).parents[1] / "bin" / "guest"
_VERSION: Final = 1


class GuestFiles:
    def __init__(self, config: Config, home: Home) -> None:
        versions = Path(config.guest).expanduser() if config.guest else home.cache / "guest"
        self.folder = versions / f"v{_VERSION}"
        self.kernel = self.folder / "kernel/vmlinux"
        self.modules = self.folder / "kernel/modules.cpio"
        self.root = self.folder / "default/root"

    def release(self) -> str:
        """Raises unless a microVM can be booted."""
        if not AGENT_PROGRAM.exists():
            raise SandtrailError(
                "Sandtrail was installed without its guest agent; `apt install libbpf-dev "
                "libelf-dev zlib1g-dev`, and install it again"
            )
        if not self.kernel.exists():
            raise SandtrailError("the microVM's guest is not built; run `sandtrail guest` once")
        return self.kernel.with_name("release").read_text()

    def default_root(self) -> Path:
        if not self.root.exists():
            raise SandtrailError("the microVM's root is not built; run `sandtrail guest` once")
        return self.root
