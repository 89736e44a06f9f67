"""Images as `docker save` writes them, for `ctr images import`."""

import hashlib
import io
import json
import tarfile

from tests.system.containers.registry import ARCHITECTURE


def saved_image(name, layers, **settings):
    digests = [f"sha256:{hashlib.sha256(each).hexdigest()}" for each in layers]
    config = {"architecture": ARCHITECTURE, "os": "linux", "config": settings}
    config["rootfs"] = {"type": "layers", "diff_ids": digests}
    files = {str(number): each for number, each in enumerate(layers)}
    manifest = [{"Config": "config", "RepoTags": [name], "Layers": list(files)}]
    texts = {"config": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    return layer(texts | files)


def layer(files, links=()):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
        for name, target in dict(links).items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return packed.getvalue()
