import os
import subprocess
import sys
import tarfile

import msgspec

from sandtrail.home.layout import Home
from sandtrail.options import snapshots
from sandtrail.options.images.pulling import cache_of, place_of
from sandtrail.options.sandbox import checked_options
from sandtrail_runner.rootfs.images import image_root

START = """
import sys, pathlib
from sandtrail.home.layout import Home
from sandtrail_runner.rootfs.images import image_root
home = Home.open(pathlib.Path(sys.argv[1]))
for image in sys.argv[2:]:
    print(image_root(image, home, [], home.live)[0])
"""


def test_a_new_image_pushes_out_only_those_that_nothing_needs(tmp_path):
    home = Home.open(tmp_path / "home")
    cache_of(home).mkdir(parents=True)
    images = [f"app:1 (docker image sha256:{str(n) * 64})" for n in range(5)]
    for number in range(5):
        with tarfile.open(cache_of(home) / f"{str(number) * 64}.tar", "w") as archive:
            archive.add(__file__, "file")
    old, recent, snapshotted, running, new = images

    def start_and_end(*chosen):
        command = [sys.executable, "-c", START, home.path, *chosen]
        return subprocess.check_output(command, text=True).splitlines()

    roots = [*start_and_end(old, recent, snapshotted), image_root(running, home, [], home.live)[0]]
    for root in roots:
        os.utime(os.path.dirname(root), (1, 1))
    (folder := home.snapshots / "s").mkdir(parents=True)
    manifest = snapshots.Snapshot(name="s", created_ns=1, sandbox="a", sandbox_id="a", events=0, backend="gvisor", labels={}, bytes=0)  # fmt: skip
    (folder / snapshots.MANIFEST).write_bytes(msgspec.json.encode(manifest))
    options = msgspec.structs.replace(checked_options(workspace="/usr"), image=snapshotted)
    (folder / snapshots.OPTIONS).write_bytes(msgspec.msgpack.encode(options))

    start_and_end(recent)
    start_and_end(new)
    assert [bool(place_of(image, home)) for image in images] == [False, True, True, True, True]
    assert [os.path.exists(root) for root in roots] == [False, True, True, True]
