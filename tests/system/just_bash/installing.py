import shutil

from tests.support import CHECKOUT, require


def install_just_bash(project):
    """With Sandtrail's package for it."""
    tools = CHECKOUT / ".tools/just-bash/node_modules"
    require(shutil.which("node") and tools.exists(), "needs node, and scripts/fetch-just-bash")
    shutil.copytree(CHECKOUT / "packages/just-bash", project / "node_modules/@sandtrail/just-bash")
    for name in ("just-bash", "@opentelemetry"):
        (project / "node_modules" / name).symlink_to(tools / name)
