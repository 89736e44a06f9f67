import bz2
import gzip
import hashlib
import io
import json
import lzma
import os
import tarfile
from pathlib import Path

import pytest
import zstandard

from tests.support import assert_one_clear_line, matching, require


def tar(*members):
    """Each member is a name and its bytes, or a name, a tar type and a link's target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content, *link in members:
            info = tarfile.TarInfo(name)
            info.mode = 0o4755
            if link:
                info.type, info.linkname, content = content, link[0], b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def base():
    require(Path("/bin/busybox").exists(), "needs busybox-static")
    return [
        ("usr/bin/busybox", Path("/bin/busybox").read_bytes()),
        ("bin", tarfile.SYMTYPE, "/usr/bin"),
        ("bin/sh", tarfile.LNKTYPE, "usr/bin/busybox"),
        *((name, b"base\n") for name in ("etc/kept", "etc/removed", "data/old")),
    ]


def layered(base, style):
    top = [("etc/.wh.removed", b""), ("data/new", b"top\n"), ("data/.wh..wh..opq", b"")]
    config = json.dumps({"config": {"Env": ["PATH=/bin", "FROM_IMAGE=yes"]}}).encode()
    if style == "docker":
        manifest = [{"Config": "c.json", "Layers": ["1/layer.tar", "2/layer.tar"]}]
        files = {"c.json": config, "1/layer.tar": tar(*base), "2/layer.tar": tar(*top)}
        return [("manifest.json", json.dumps(manifest).encode()), *files.items()]
    blobs = []

    def blob(content):
        digest = hashlib.sha256(content).hexdigest()
        blobs.append((f"blobs/sha256/{digest}", content))
        return {"digest": f"sha256:{digest}"}

    layers = [blob(gzip.compress(tar(*base), 1)), blob(zstandard.compress(tar(*top)))]
    manifest = blob(json.dumps({"config": blob(config), "layers": layers}).encode())
    index = json.dumps({"manifests": [manifest]}).encode()
    return [("oci-layout", b"{}"), ("index.json", index), *blobs]


def test_a_tarball_is_unpacked_once_and_never_changed(each_backend, base, tmp_path):
    image = tmp_path / "root.tar.gz"
    image.write_bytes(gzip.compress(tar(*base), 1))
    each_backend.shell(
        "echo changed > /etc/kept", f"--image={image}", f"--mount={image}:/seen/x:ro"
    )
    cached = set((each_backend.home / "cache/images").iterdir())
    run = each_backend.shell("cat /etc/kept; [ ! -e /seen -a ! -e /usr/lib ]", f"--image={image}")
    assert run.stdout == "base\n"
    assert matching(run.events(), kind="process.exec", exe="/usr/bin/sh")
    assert set((each_backend.home / "cache/images").iterdir()) == cached
    assert not [p for f in cached for p in f.rglob("*") if p.lstat().st_mode & 0o6000]


def test_a_folder_is_left_alone_and_its_changes_are_seen(sandtrail, base, tmp_path):
    folder = tmp_path / "root"
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/sh").write_bytes(base[0][1])
    (folder / "bin/sh").chmod(0o755)
    for text in ("one", "two"):
        (folder / "bin/text").write_text(text)
        assert sandtrail.shell("cat /bin/text; touch /new", f"--image={folder}").stdout == text
    assert os.listdir(folder) == ["bin"]


@pytest.mark.parametrize("style", ["docker", "oci"])
def test_layers_whiteouts_and_environment(sandtrail, base, tmp_path, style):
    (tmp_path / "image.tar").write_bytes(tar(*layered(base, style)))
    run = sandtrail.shell("echo $FROM_IMAGE /etc/* /data/*", f"--image={tmp_path}/image.tar")
    assert run.stdout == "yes /etc/gitconfig /etc/kept /data/new\n"


def test_links_cannot_lead_the_unpacking_outside(sandtrail, base, tmp_path):
    (tmp_path / "victim").write_text("untouched")
    members = [
        ("absolute", tarfile.SYMTYPE, str(tmp_path)),
        ("absolute/victim", b"through an absolute link"),
        ("relative", tarfile.SYMTYPE, "../" * 20 + str(tmp_path)),
        ("relative/planted", b"x"),
        ("direct", tarfile.SYMTYPE, str(tmp_path / "victim")),
        ("direct", b"over the link"),
    ]
    (tmp_path / "image.tar").write_bytes(tar(*base, *members))
    run = sandtrail.shell("cat /direct", f"--image={tmp_path}/image.tar")
    assert run.stdout == "over the link"
    assert (tmp_path / "victim").read_text() == "untouched"
    assert not (tmp_path / "planted").exists()


BROKEN = {
    "empty": lambda base: b"",
    "text": lambda base: b"not an archive\n" * 100,
    "cut in a file": lambda base: tar(*base)[:100_000],
    "cut between files": lambda base: tar(("a", b"x"), ("b", b"y"))[:1024],
    "cut gzip": lambda base: gzip.compress(tar(*base), 1)[:-5000],
    "cut in a header": lambda base: tar(("a", b"x"), ("b", b"y"))[:1100],
    "damaged header": lambda base: tar(("a", b"x"), ("b", b"y")).replace(b"b\0\0", b"c\0\0"),
    "wrong gzip checksum": lambda base: gzip.compress(tar(("a", b"x")))[:-8] + bytes(8),
    "cut bzip2": lambda base: bz2.compress(tar(("a", b"x")))[:-4],
    "damaged bzip2": lambda base: bz2.compress(tar(("a", b"x")))[:20] + bytes(90),
    "cut xz": lambda base: lzma.compress(tar(("a", b"x")))[:-4],
    "damaged xz": lambda base: lzma.compress(tar(("a", b"x")))[:20] + bytes(90),
    "cut zstd": lambda base: zstandard.compress(tar(*base))[:-5000],
    "escaping name": lambda base: tar(("../outside", b"x")),
    "hard link to the host": lambda base: tar(("h", tarfile.LNKTYPE, "/etc/passwd")),
    "symlink loop": lambda base: tar(("l", tarfile.SYMTYPE, "l"), ("l/x", b"")),
    "bad manifest": lambda base: tar(("manifest.json", b"[{}]")),
    "missing layer": lambda base: tar(*layered(base, "docker")[:-1]),
    "wrong digest": lambda base: tar(
        *layered(base, "oci")[:-1], (layered(base, "oci")[-1][0], b"{}")
    ),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_image(alone, base, tmp_path, fault):
    (tmp_path / "image").write_bytes(BROKEN[fault](base))
    done = alone("run", "--image", tmp_path / "image", "--", "sh")
    assert_one_clear_line(done, 125, "cannot use the image")
    assert os.listdir(alone.home / "cache/images") == ["lock"]
    alone.assert_nothing_left()
