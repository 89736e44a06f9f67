"""`--image NAME` with real skopeo, a real registry, Docker and Podman.

Each test has a PATH and a HOME of its own, so it cannot find the machine's engines or logins.
"""

import base64
import json
import os
import pty
import shutil
import subprocess
import tarfile
import tempfile
import termios
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sandtrail import Sandbox, SandtrailError
from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.api import Identity
from sandtrail.model.errors import AccessError
from sandtrail.options.images.pulling import pin_as_owner, place_of
from sandtrail.options.images.tools import ARCHITECTURE
from sandtrail.protocol import control
from sandtrail.sdk.handle import LocalHandle
from sandtrail_collector.sandboxes.requests import options_for
from sandtrail_collector.sandboxes.types import Create
from sandtrail_runner.rootfs.images import image_root
from tests.support import (
    PLAIN_USER,
    assert_one_clear_line,
    require,
    require_root,
    runsc_under_test,
    wait_for,
)
from tests.system.containers import engine
from tests.system.containers.registry import (
    PASSWORD,
    PROGRAMS,
    USER,
    digest_of,
    running_registry,
    serving,
)
from tests.system.sandbox_runner.test_images import tar

OTHER = "s390x"


def saying(word):
    return tar(("bin/word", word.encode()))


def word_in(pinned, home):
    return (image_root(pinned, home, [], home.live)[0] / "bin/word").read_text()


def log_in(folder, host, password=PASSWORD, start=""):
    login = base64.b64encode(f"{USER}:{password}".encode()).decode()
    (folder / ".docker").mkdir(exist_ok=True)
    text = json.dumps({"auths": {host: {"auth": login}}}, indent=1).replace("\n", "\r\n")
    (folder / ".docker/config.json").write_text(start + text)


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture(scope="module")
def shell():
    require(Path("/bin/busybox").exists(), "needs busybox-static")
    return tar(("bin/sh", Path("/bin/busybox").read_bytes()), ("bin/cat", tarfile.SYMTYPE, "sh"))


@pytest.fixture(scope="module")
def registry(tmp_path_factory, shell):
    with running_registry(tmp_path_factory.mktemp("registry")) as server:
        server.push("app:1", [shell, saying("one")])
        yield server


@pytest.fixture
def user(monkeypatch):
    """A user's folder that everyone can read, with the only programs on the PATH in `bin`."""
    require(skopeo := shutil.which("skopeo"), "needs skopeo")
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "bin").mkdir()
        (folder / "bin/skopeo").symlink_to(skopeo)
        for variable in [*os.environ]:
            if variable.startswith(("DOCKER", "REGISTRY", "CONTAINER", "XDG", "SUDO", "SANDTRAIL")):
                monkeypatch.delenv(variable)
        own = {"HOME": name, "XDG_RUNTIME_DIR": name, "PATH": f"{name}/bin"}
        own |= {"DOCKER_HOST": f"unix://{name}/none", "SANDTRAIL_RUNSC": runsc_under_test()}
        for variable, value in own.items():
            monkeypatch.setenv(variable, value)
        yield folder


@pytest.fixture
def home(user):
    return Home.open(user / "state")


@pytest.fixture
def with_docker(docker, user, monkeypatch):
    (user / "bin/docker").symlink_to(engine.PROGRAMS / "bin/docker")
    monkeypatch.setenv("DOCKER_HOST", docker.env["DOCKER_HOST"])
    return docker


def test_this_platforms_image_is_pulled_shown_recorded_and_works_offline(
    registry, user, shell, sandtrail
):
    images = [registry.push(f"many:{a}", [shell, saying(a)], a) for a in (OTHER, ARCHITECTURE)]
    digest = registry.push_index("many:1", images)["digest"]
    with serving(registry.folder, "brief") as address:
        ours, terminal = pty.openpty()
        termios.tcsetwinsize(terminal, (24, 100))
        command = ("run", "-q", f"--image={address}/many:1", "--", "cat", "/bin/word")
        with sandtrail.start(*command, stderr=terminal) as first, open(ours, "rb", 0) as screen:
            os.close(terminal)
            shown = b""
            with pytest.raises(OSError):  # as the terminal closes
                while True:
                    shown += screen.read(4096)
            assert first.communicate()[0] == ARCHITECTURE.encode(), shown
    assert f"pulling {address}/many:1".encode() in shown and b"Copying blob" in shown
    again = sandtrail.shell("echo $BUILT_FOR", f"--image={address}/many:1")
    assert again.stdout == f"{ARCHITECTURE}\n" and "pulling" not in again.stderr
    assert again.account()["sandboxes"][0]["image"] == f"{address}/many:1@{digest}"


def test_a_tag_is_looked_up_again_only_on_request(registry, home):
    name, old = (
        f"{registry.open}/moving",
        registry.push("moving:latest", [saying("old")], style="oci"),
    )
    with pytest.raises(SandtrailError, match="not cached"):
        pin_as_owner(name, home, "never")
    with ThreadPoolExecutor() as pool:
        (first,) = set(pool.map(lambda _: pin_as_owner(name, home, "missing"), range(4)))
    assert first == f"{name}:latest@{old['digest']}"
    new = registry.push("moving:new", [saying("new")], style="oci")
    registry.push_index("moving:latest", [new], style="oci")
    for pull, word in (("missing", "old"), ("always", "new"), ("never", "new")):
        assert word_in(pin_as_owner(name, home, pull), home) == word
    shutil.rmtree(place_of(first, home))
    assert word_in(pin_as_owner(first, home, "missing"), home) == "old"


@pytest.mark.parametrize("part", ["layer", "config", "manifest"])
def test_what_does_not_match_its_digest_is_not_kept(registry, home, part):
    digest = registry.push(f"damaged:{part}", [layer := saying(part)])["digest"]
    manifest = json.loads(registry.file_of(digest).read_bytes())
    if part == "layer":
        file, wrong = (
            registry.file_of(digest_of(registry.packed(layer))),
            (b"\0\0\0\0", b"\1\0\0\0"),
        )
    elif part == "config":
        file, wrong = registry.file_of(manifest["config"]["digest"]), (b"/bin", b"/bad")
    else:
        file, wrong = registry.file_of(digest), (b": 2,", b":2 ,")
    whole, name = file.read_bytes(), f"{registry.open}/damaged@{digest}"
    file.write_bytes(whole.replace(*wrong, 1))
    with pytest.raises(SandtrailError, match="damaged, and none of it was kept"):
        pin_as_owner(name, home, "missing")
    assert [p.suffix for p in (home.cache / "pulled").rglob("*")] == ["", ".lock"]
    file.write_bytes(whole)
    assert word_in(pin_as_owner(name, home, "missing"), home) == part


def test_each_failure_names_its_cause(registry, user, home):
    registry.push_index("foreign:index", [registry.push("foreign:lone", [saying("x")], OTHER)])
    for name, words in {
        "foreign:index": f"no image found in manifest list for architecture .?{ARCHITECTURE}",
        "foreign:lone": f"it is for linux/{OTHER}",
        "app:2": "check the name and the tag",
    }.items():
        with pytest.raises(SandtrailError, match=f"cannot get the image .*{name}: .*{words}"):
            pin_as_owner(f"{registry.open}/{name}", home, "missing")
    with serving(registry.folder, "gone") as address:
        pass
    with pytest.raises(SandtrailError, match=r"app:1: pinging .* refused; check the registry's"):
        pin_as_owner(f"{address}/app:1", home, "missing")
    (user / "bin/skopeo").unlink()
    with pytest.raises(SandtrailError, match="apt install skopeo"):
        pin_as_owner(f"{registry.open}/app:1", home, "missing")


def test_logins_from_files(registry, user, home):
    name = f"{registry.private}/app:1"
    log_in(user, registry.private, "wrong")
    with pytest.raises(SandtrailError, match=f"docker login {registry.private}"):
        pin_as_owner(name, home, "always")
    log_in(user, registry.private, start="\ufeff")
    assert word_in(pin_as_owner(name, home, "always"), home) == "one"
    (user / "containers").mkdir()
    (user / ".docker/config.json").rename(podmans := user / "containers/auth.json")
    podmans.write_text(podmans.read_text("utf-8-sig"))
    assert pin_as_owner(name, home, "always")


@pytest.mark.parametrize("key", ["credsStore", "credHelpers"])
def test_logins_from_helpers(registry, user, home, key, capfd):
    (user / ".docker").mkdir()
    chosen = "vault" if key == "credsStore" else {registry.private: "vault", registry.open: "vault"}
    settings = {"auths": {registry.private: {}}, key: chosen}
    (user / ".docker/config.json").write_text(json.dumps(settings))
    assert pin_as_owner(f"{registry.open}/app:1", home, "missing")
    assert "without a login from docker-credential-vault" in capfd.readouterr().err
    shutil.rmtree(home.cache / "pulled")
    answer = json.dumps({"Username": USER, "Secret": PASSWORD})
    script(
        user / "bin/docker-credential-vault",
        f"read server; [ \"$1 $server\" = 'get {registry.private}' ] && echo '{answer}'",
    )
    assert word_in(pin_as_owner(f"{registry.private}/app:1", home, "missing"), home) == "one"


def test_dockers_image_comes_first_and_a_rebuild_is_seen(with_docker, registry, home):
    name = f"{registry.open}/app:1"
    for word in ("built", "rebuilt"):
        image_id = with_docker("import", "-", name, stdin=saying(word)).stdout.strip()
        pinned = pin_as_owner(name, home, "never")
        assert pinned == f"{name} (docker image {image_id})" and word_in(pinned, home) == word
    with_docker("rmi", name)
    assert pin_as_owner(name, home, "missing") == pinned
    with_docker("import", "-", name, stdin=saying("stale"))
    for pull in ("always", "missing"):
        assert word_in(pin_as_owner(name, home, pull), home) == "one"
    with_docker("rmi", name)


def test_podmans_image_when_docker_does_not_answer(user, home):
    require_root()
    (user / "bin/docker").symlink_to(engine.PROGRAMS / "bin/docker")
    (user / "podman.conf").write_text(
        '[engine]\nlock_type = "file"\nevents_logger = "none"\ncgroup_manager = "cgroupfs"'
    )
    libraries = next(PROGRAMS.glob("lib/*/libsubid*")).parent
    places = (f"--{n}={user}/{n}" for n in ("root", "runroot", "tmpdir", "network-config-dir"))
    script(
        user / "bin/podman",
        f"export PATH=/usr/sbin:/usr/bin LD_LIBRARY_PATH={libraries} CONTAINERS_CONF={user}/podman.conf\n"
        f"exec unshare --net --mount {PROGRAMS}/bin/podman --conmon={PROGRAMS}/bin/conmon "
        f'--storage-driver=vfs {" ".join(places)} "$@"',
    )
    with pytest.raises(SandtrailError, match=r"drop --pull never; docker could not be asked[^;]*$"):
        pin_as_owner("mine", home, "never")
    subprocess.run(["podman", "import", "-q", "-", "mine"], input=saying("podman"), check=True)
    pinned = pin_as_owner("mine", home, "never")
    assert pinned.startswith("mine:latest (podman image ") and word_in(pinned, home) == "podman"


def test_under_sudo_roots_login_and_engine_are_not_used(with_docker, registry, user, monkeypatch):
    name = f"{registry.private}/app:1"
    with_docker("import", "-", "roots:1", stdin=saying("root's"))
    log_in(user, registry.private)
    (user / "state").mkdir()
    os.chown(user / "state", PLAIN_USER, PLAIN_USER)
    for variable in ("SUDO_UID", "SUDO_GID"):
        monkeypatch.setenv(variable, str(PLAIN_USER))
    home = Home.open(user / "state")
    with pytest.raises(SandtrailError, match=r"docker could not be asked.*denied"):
        pin_as_owner("roots:1", home, "never")
    with pytest.raises(SandtrailError, match="docker login"):
        pin_as_owner(name, home, "missing")
    monkeypatch.setenv("DOCKER_CONFIG", f"{user}/.docker")  # now it is the user's choice
    assert word_in(pin_as_owner(name, home, "missing"), home) == "one"
    assert {path.lstat().st_uid for path in home.cache.rglob("*")} == {PLAIN_USER}


def test_a_caller_of_the_api_gets_no_login_or_engine(with_docker, registry, user, sandtrail):
    public, private = (f"{host}/app:1" for host in (registry.open, registry.private))
    home, config = Home.open(sandtrail.home), Config(mountable=[public, private])
    log_in(user, registry.private)

    def word_for_a_caller(image):
        options = options_for(Create(image=image), Identity("ada", "operator"), home, config)
        with Sandbox.from_handle(LocalHandle(home, control.Start(options))) as box:
            return box.run("cat /bin/word").stdout

    with pytest.raises(AccessError, match="mountable"):
        word_for_a_caller(f"{registry.open}/app:2")
    with pytest.raises(SandtrailError, match="the daemon uses no login"):
        word_for_a_caller(private)
    with_docker("import", "-", public, stdin=saying("the daemon's"))
    assert word_for_a_caller(public) == "one"
    with_docker("rmi", public)
    pin_as_owner(private, home, "missing")
    assert word_for_a_caller(private) == "one"


def test_nor_does_a_user_of_system_mode(registry, user, sandtrail):
    require_root()
    public, private = (f"{host}/app:1" for host in (registry.open, registry.private))
    log_in(user, registry.private)
    (user / "config.toml").write_text(f"mountable = {json.dumps([public, private])}")
    client = sandtrail.but(home=user / "own").with_env(SANDTRAIL_SYSTEM=f"{user}/run")
    service = client.but(home=user / "system").with_env(SANDTRAIL_CONFIG=f"{user}/config.toml")
    with service.start("serve", "--system", stderr=subprocess.DEVNULL) as daemon:
        try:
            wait_for((user / "run/launch.sock").exists)
            for options, words in (
                ([f"--image={private}"], "the daemon uses no login"),
                ([f"--image={registry.open}/app:2"], "mountable"),
                ([f"--image={public}", "--pull=always"], "system mode has no --pull"),
            ):
                assert_one_clear_line(client("run", *options, "--", "sh"), 125, words)
            assert client.shell("cat /bin/word", "-q", f"--image={public}").stdout == "one"
        finally:
            daemon.terminate()


def test_a_program_planted_in_the_workspace_is_not_run(registry, user, sandtrail, workspace):
    (workspace / "bin").mkdir()
    for name in ("docker", "skopeo"):
        script(workspace / "bin" / name, f": > {workspace}/ran")
    planted = sandtrail.with_env(PATH=f"{workspace}/bin:{user}/bin")
    run = planted.shell("cat /bin/word", "-q", f"--image={registry.open}/app:1", "--pull=always")
    assert run.stdout == "one" and not (workspace / "ran").exists()
