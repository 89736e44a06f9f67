import os
import shutil
import socket
import stat
import subprocess
from pathlib import Path

from tests.support import PLAIN_USER, W, assert_one_clear_line, matching, require, require_root
from tests.system.guard.trees import on_the_host, restored, tree_of


def test_programs_work_and_nothing_else_of_the_host_shows(each_backend, tmp_path):
    (tmp_path / "outside").write_text("private")
    hidden = [
        tmp_path / "outside",
        each_backend.home,
        "/etc/shadow",
        "/etc/ssl/private",
        "/etc/apt",
        "/opt",
    ]
    script = f"""
        set -e; echo a b | awk '{{ print $2 }}'; find ~ /root /tmp -mindepth 1 | sort
        python3 -c 'import ssl; assert ssl.create_default_context().get_ca_certs()'
        for path in {" ".join(map(str, hidden))}; do [ ! -e $path ] || echo $path; done
        env | cut -d= -f1 | sort | xargs; whoami > /dev/null; hostname
    """
    run = each_backend.with_env(HOST_ONLY="1").shell(script, "--env", "GIVEN=1", "--no-lend")
    way_there = [each_backend.workspace, *each_backend.workspace.parents[:-2]][::-1]
    variables = (
        "GIVEN HOME LANG NPM_CONFIG_PREFIX OTEL_EXPORTER_OTLP_ENDPOINT"
        " OTEL_EXPORTER_OTLP_PROTOCOL PATH PIP_BREAK_SYSTEM_PACKAGES PIP_ROOT_USER_ACTION PWD"
        " PYTHONUSERBASE TRACEPARENT"
    )
    assert run.stdout.splitlines() == ["b", *map(str, way_there), variables, "sandbox"]


def test_only_writes_to_the_workspace_last(each_backend):
    each_backend.shell("set -e; touch kept /tmp/x ~/x /var/tmp/x; ! touch /usr/x")
    assert os.listdir(each_backend.workspace) == ["kept"]
    assert each_backend.shell("find /tmp/x ~/x /var/tmp/x", status=1).stdout == ""


def test_the_hosts_loopback_and_sockets_are_out_of_reach(sandtrail):
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(str(sandtrail.workspace / "s"))
        unix.listen()
        program = f"""
import socket
print(socket.socket().connect_ex({tcp.getsockname()}) != 0)
print(socket.socket(socket.AF_UNIX).connect_ex('s') != 0, [n for _, n in socket.if_nameindex()])
"""
        assert sandtrail.python(program).stdout == "True\nTrue ['lo']\n"


def test_the_workload_has_no_capabilities_and_no_hold_on_the_init(each_backend):
    script = """
        grep -E 'Cap(Prm|Eff|Bnd)' /proc/self/status | cut -f2 | sort -u; cd /proc/self/fd; echo *
        kill -9 1 || echo no signal; cat /proc/1/mem || echo no memory
        echo > /proc/1/fd/5 || echo no line; echo >> /.sandtrail/init || echo no program
        mv /.sandtrail /moved || echo no move
    """
    run = each_backend.shell(script)
    assert run.stdout.splitlines() == [
        "0" * 16, "0 1 2 3", "no signal", "no memory", "no line", "no program", "no move",
    ]  # fmt: skip
    assert run.account()["complete"]


def test_files_belong_to_the_workspaces_owner(each_backend):
    require_root()
    os.chown(each_backend.workspace, PLAIN_USER, PLAIN_USER + 1)
    run = each_backend.shell("mkdir d && touch d/f ~/f && echo ok > /dev/stdout && ! chown 0 d/f")
    made = (each_backend.workspace / "d/f").stat()
    assert (made.st_uid, made.st_gid) == (PLAIN_USER, PLAIN_USER + 1)
    assert {event["uid"] for event in run.events()} == {PLAIN_USER}


SETUID_ATTEMPTS = """
import os, contextlib
open('a', 'w').close(); open('b', 'w').close(); open('g', 'w').close()
for attempt in (
    lambda: os.chmod('a', 0o4755), lambda: os.fchmod(os.open('b', os.O_RDONLY), 0o6755),
    lambda: os.open('c', os.O_CREAT | os.O_WRONLY, 0o4755), lambda: os.mknod('d', 0o104755),
    lambda: os.chmod('g', 0o2755),
):
    with contextlib.suppress(OSError): attempt()
"""


def assert_no_setuid_file(workspace):
    assert not [p for p in workspace.iterdir() if p.stat().st_mode & (stat.S_ISUID | stat.S_ISGID)]


def test_no_setuid_file_reaches_the_host(each_backend):
    run = each_backend.python(SETUID_ATTEMPTS)
    assert_no_setuid_file(each_backend.workspace)
    assert matching(run.events(), kind="file.chmod", path=f"{W}/a", mode=0o4755)


def test_a_workspace_shared_by_a_group_still_works(each_backend):
    each_backend.workspace.chmod(0o2775)
    each_backend.shell("mkdir d && chmod 775 d && touch d/f")


def test_mounts(each_backend, tmp_path):
    for name in ("data", "out"):
        (tmp_path / name).mkdir()
    (tmp_path / "data/link").symlink_to("../single")
    (tmp_path / "file").write_text("one file\n")
    options = [f"--mount={tmp_path}/{m}" for m in ("data:/data:ro", "out", "file:/single:ro")]
    run = each_backend.shell(f"cat /data/link; ! touch /data/x && touch {tmp_path}/out/y", *options)
    assert run.stdout == "one file\n"
    assert (tmp_path / "out/y").exists()
    assert run.account()["effects"]["read"] == ["/single"]
    assert run.touched(str(tmp_path / "file")) == "yes"


def test_a_home_inside_the_workspace_is_hidden_and_cannot_be_moved(each_backend):
    nested = each_backend.but(home=each_backend.workspace / "a/b/home")
    try:
        script = "find a/b/home -mindepth 1; mv a c; mv a/b a/c; mv a/b/home a/x; rm -rf a; touch a/b/home/x; :"
        run = nested.shell(script)
        assert run.stdout == ""
        assert run.account()["complete"]
        assert os.listdir(each_backend.workspace) == ["a"]
        assert not (nested.home / "x").exists()
    finally:
        nested("down")


def test_a_broad_workspace_needs_the_flag(sandtrail, tmp_path):
    user = sandtrail.with_env(HOME=str(sandtrail.workspace))
    for workspace in ("/", ".", str(tmp_path)):
        done = user("run", "--workspace", workspace, "--", "true")
        assert_one_clear_line(done, 125, "--allow-broad-mount")
    user.shell("true", "--allow-broad-mount")
    done = user("run", "--allow-broad-mount", "--workspace", user.home / "journals", "--", "true")
    assert_one_clear_line(done, 125, "no sandbox may see")


def test_code_in_the_workspace_is_never_imported_on_the_host(alone):
    for module in ("sandtrail_runner", "sandtrail_collector", "msgspec", "uvicorn"):
        (alone.workspace / f"{module}.py").write_text(f"open('{alone.workspace}/ran', 'w')")
    alone.shell("true").account()
    assert not (alone.workspace / "ran").exists()


def test_as_a_plain_user(plain_user):
    run = plain_user.python(SETUID_ATTEMPTS + "os.rename('a', 'z')")
    assert run.account()["complete"]
    assert f"{W}/z" in run.account()["effects"]["created"]
    assert (plain_user.workspace / "z").stat().st_uid == PLAIN_USER
    assert_no_setuid_file(plain_user.workspace)
    plain_user.assert_nothing_left()


def test_a_plain_user_changes_branch_from_a_subfolder(plain_user):
    setup = """
git init -qb main; git config user.name a; git config user.email a@example.com
mkdir app; : > app/a; echo old > o; git add .; git commit -qm old
git checkout -qb new; echo new > o; git commit -qam new; git checkout -q main
"""
    assert plain_user.but(program=("sh", "-ec"))(setup).returncode == 0
    script = "git checkout -q new; git status --short; cat ../o; mkdir -p ../x/y; chmod 0 ../x"
    run = plain_user.but(workspace=plain_user.workspace / "app").shell(script)
    assert run.stdout == "new\n" and run.account()["complete"]
    plain_user.assert_nothing_left()


def test_a_plain_user_has_cells_and_children_and_is_told_of_snapshots(plain_user):
    (plain_user.workspace / "policy.toml").write_text("[children]\ncount = 1")
    program = """
from sandtrail import Sandbox
with Sandbox(policy="policy.toml") as box:
    box.run_code("x = 41")
    try: box.snapshot()
    except Exception as error: assert "only as root" in str(error)
    print(box.run_code("x + 1").output + box.run("sandtrail run -- ls").stdout, end="")
"""
    python = plain_user.but(
        program=(plain_user.program[0].replace("/bin/sandtrail", "/bin/python"),)
    )
    assert python("-c", program).stdout == "42\npolicy.toml\n"
    plain_user.assert_nothing_left()


def test_under_sudo_the_records_and_the_daemon_are_the_users(plain_user):
    sudo = plain_user.with_env(SUDO_UID=str(PLAIN_USER), SUDO_GID=str(PLAIN_USER)).but(user=None)
    run = sudo.shell("touch f", "--memory", "256M")
    assert run.account()["sandboxes"][0]["user"] == str(PLAIN_USER)
    (daemon,) = sudo.processes("sandtrail_collector")
    assert Path(f"/proc/{daemon}").stat().st_uid == PLAIN_USER
    foreign = ["find", plain_user.home, "-ignore_readdir_race", "!", "-uid", str(PLAIN_USER)]
    assert subprocess.run(foreign, capture_output=True).stdout == b""
    assert plain_user("show", run.name).returncode == 0


def test_a_mount_replaces_a_scratch_folder(each_backend, tmp_path):
    others = [f"--mount={tmp_path}:/other/{n}:ro" for n in range(12)]
    each_backend.shell("touch ~/kept", f"--mount={tmp_path}:/home/agent", *others)
    assert (tmp_path / "kept").exists()


TRUNCATE = """
import os
import shutil
for folder in ("/shown", "closed"):
    for name, flags in enumerate([os.O_WRONLY, os.O_WRONLY | os.O_CREAT, os.O_RDONLY]):
        try: os.open(f"{folder}/{name}", flags | os.O_TRUNC)
        except OSError as error: print(error.strerror)
"""


def assert_truncating_fails(sandtrail):
    folders = [sandtrail.workspace / "closed", sandtrail.workspace.with_name("shown")]
    files = [folder / name for folder in folders for name in "012"]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text("kept")
        os.chown(file, sandtrail.user or -1, -1)
    run = sandtrail.python(TRUNCATE, f"--mount={folders[1]}:/shown:ro", "--read-only=closed")
    assert [file.read_text() for file in files] == ["kept"] * 6
    assert run.stdout == "Read-only file system\n" * 6


def test_a_read_only_file_cannot_be_truncated(each_backend):
    assert_truncating_fails(each_backend)


def test_nor_by_a_plain_user(plain_user):
    assert_truncating_fails(plain_user)


def test_nor_can_a_file_of_the_image(each_backend, tmp_path):
    require(shutil.which("busybox"), "needs busybox")
    (image := tmp_path / "image/bin").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), image / "sh")
    (image / "file").write_text("kept")
    each_backend.shell(": > /bin/file", f"--image={image.parent}")
    assert (image / "file").read_text() == "kept"


def test_a_plain_user_gets_back_what_was_closed(plain_user):
    on_the_host(
        plain_user,
        "mkdir -p d/e ro; echo 1 | tee d/e/f none ro/f; truncate -s 2M none; chmod 0 none; chmod 555 ro",
    )
    before = tree_of(plain_user.workspace)
    script = (
        "rm -f none; chmod 755 ro; rm -r ro; echo 2 > d/e/f; touch d/e/new; chmod 0 d/e/* d/e d"
    )
    run = plain_user.shell(script)
    assert run.account()["complete"]
    restored(plain_user, run.name)
    assert tree_of(plain_user.workspace) == before
