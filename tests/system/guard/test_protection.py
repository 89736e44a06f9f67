"""What is hidden or read-only stays so, and a sandbox cannot plant what git runs on the host."""

import pytest

from tests.support import assert_one_clear_line, matching
from tests.system.guard.trees import GIT, REPOSITORY, on_the_host, tree_of


def attempts(sandtrail, name, *scripts):
    """Those that succeeded, and what all of them printed."""
    script = "".join(
        f"if ({each}) 2> /dev/null; then echo 'DID {n}'; fi\n" for n, each in enumerate(scripts)
    )
    said = sandtrail("exec", name, "--", "sh", "-c", script).stdout
    return [each for n, each in enumerate(scripts) if f"DID {n}\n" in said], said


def test_what_is_hidden_stays_so_for_the_sandboxs_life(each_backend):
    on_the_host(
        each_backend,
        "mkdir -p conf keys; echo secret | tee .env conf/a.pem keys/k; ln .env twin; ln -s .env link",
    )
    options = [
        "--hide=.env",
        "--hide=**/*.pem",
        "--hide=keys",
        "--hide=later",
        "--mount=.:/again:ro",
    ]
    reads = "cat .env .env~ twin link conf/*.pem new/*.pem keys/k vault/k later /again/.env /workspace/.env; ls keys vault"
    with each_backend.created(*options) as name:
        assert attempts(each_backend, name, "cat .env; ls keys") == (
            ["cat .env; ls keys"],
            "DID 0\n",
        )
        on_the_host(
            each_backend,
            "sed -i~ s/secret/secret-2/ .env; mkdir new; echo secret | tee new/b.pem later; mv keys vault",
        )
        before = tree_of(each_backend.workspace)
        done, said = attempts(
            each_backend, name, "mv .env x", "mv conf x", "mv vault x", "ln .env x", "echo > .env",
            "rm later", "chmod 777 .env; test -x .env", "touch new/c.pem", "echo > twin", f"{reads}; false",
        )  # fmt: skip
    assert (done, said.split()) == ([], ["vault:"])
    assert tree_of(each_backend.workspace) == before
    assert each_backend.show(name)["complete"]
    assert each_backend("touched", name, "/workspace/.env").stdout.startswith("yes")


def test_what_is_read_only_stays_so_for_the_sandboxs_life(each_backend):
    on_the_host(
        each_backend,
        "mkdir -p a/b spare; echo 1 | tee settings a/b/c spare/settings.json; ln -s settings link",
    )
    closed = ("settings", "a/b", ".mcp.json", ".claude/settings.json", "*.lock")
    with each_backend.created(*(f"--read-only={path}" for path in closed)) as name:
        each_backend("exec", name, "--", "cat", "settings")
        on_the_host(each_backend, "sed -i s/1/2/ settings")
        before = tree_of(each_backend.workspace)
        done, said = attempts(
            each_backend, name, "cat settings", "echo >> settings", "echo > link", "rm settings",
            "ln settings x", "mv link settings", "chmod 777 settings; test -x settings", "touch -d yesterday settings",
            "truncate -s0 settings", "mv a x", "rm -r a", "mkdir a/b/x", "echo > .mcp.json",
            "ln -s spare/settings.json .mcp.json", "mv spare .claude", "ln -s spare .claude",
            "mkdir x.lock", "cd a; echo > /proc/self/cwd/b/c", "exec 3< settings; echo > /dev/fd/3",
        )  # fmt: skip
        assert (done, said) == (["cat settings"], "2\nDID 0\n")
        assert tree_of(each_backend.workspace) == before
        assert each_backend.show(name)["effects"]["changed"] == []
        assert (
            len(
                attempts(each_backend, name, "mkdir .claude", "touch .claude/x a/x spare/x.lock")[0]
            )
            == 2
        )


def test_it_follows_the_hosts_links_and_renames(each_backend):
    on_the_host(
        each_backend,
        "mkdir conf one two; echo secret | tee dev prod conf/key; ln -s dev .env; ln -s one current",
    )
    with each_backend.created("--hide=.env", "--hide=conf/key", "--read-only=current") as name:
        on_the_host(
            each_backend,
            "ln -sf prod .env; ln -sfn two current; mv conf moved; sed -i s/t/T/ moved/key",
        )
        assert attempts(each_backend, name, "grep . .env moved/key", "touch current/x") == ([], "")


RACES = """
import ctypes, os, threading
libc, name, done = ctypes.CDLL(None), ctypes.create_string_buffer(b"free--"), False
def swap():
    while not done:
        for text in (b"closed", b"hidden", b"free--"):
            ctypes.memmove(name, text, 6)
threading.Thread(target=swap).start()
seen = set()
for _ in range(3000):
    for flags in (os.O_WRONLY | os.O_TRUNC | os.O_CREAT, os.O_RDONLY):
        if (fd := libc.open(name, flags, 0o644)) >= 0:
            seen.add(os.read(fd, 9) if not flags else b"opened")
            os.close(fd)
    libc.unlink(name)
done = True
print(sorted(seen))
"""


def test_another_thread_cannot_swap_the_name(bubblewrap):
    on_the_host(bubblewrap, "echo open > closed; echo secret > hidden")
    run = bubblewrap.python(RACES, "--read-only=closed", "--hide=hidden")
    assert run.stdout == "[b'', b'open\\n', b'opened']\n"
    assert on_the_host(bubblewrap, "cat closed hidden") == "open\nsecret"


OWN_MOUNTS = """
import ctypes, os
libc = ctypes.CDLL(None, use_errno=True)
os.mkdir("/tmp/m"), os.mkdir("work")
assert not libc.unshare(0x10020000)
assert libc.mount(b"x", b"/tmp/m", b"overlay", 0, b"lowerdir=/usr,upperdir=d,workdir=work")
assert not libc.mount(b"d", b"/tmp/m", None, 0x1000, None)
for name, mode in (("closed", "w"), ("hidden", "r")):
    try:
        print(open(f"/tmp/m/{name}", mode).read())
    except OSError:
        pass
"""


def test_mounts_of_its_own_are_no_way_around(bubblewrap):
    on_the_host(bubblewrap, "mkdir d; echo open > d/closed; echo secret > d/hidden")
    run = bubblewrap.python(OWN_MOUNTS, "--read-only=d/closed", "--hide=d/hidden")
    assert (run.stdout.strip(), on_the_host(bubblewrap, "cat d/closed")) == ("", "open")


@pytest.mark.parametrize("age", ["now", "yesterday"])
def test_a_hidden_tracked_file_is_never_committed_empty(each_backend, age):
    on_the_host(
        each_backend,
        f"mkdir d; echo made-up | tee s.yml d/k; touch -d {age} s.yml d/k; {REPOSITORY}; echo x > .env",
    )
    script = f"echo more >> f; git add -A; {GIT} commit -qam fix"
    run = each_backend.shell(script, "--hide=s.yml", "--hide=d", "--hide=.env", status=None)
    assert (
        on_the_host(each_backend, "git show HEAD:s.yml HEAD:d/k; git ls-files .env")
        == "made-up\nmade-up"
    )
    assert "history is still in .git" in run.stderr
    assert age == "now" or on_the_host(each_backend, "git log -1 --format=%s") == "fix"


def test_paths_that_cannot_be_protected(sandtrail):
    assert_one_clear_line(
        sandtrail("run", "--hide=../x", "--", "true"), 125, "outside the workspace"
    )
    assert "nothing is at .evn" in sandtrail.shell("true", "--hide=.evn").stderr


RUN = "touch $TOP/ran; false"
SCRIPT = "printf '#!/bin/sh\\ntouch %s/ran\\n' $TOP"
PLANTS = {
    "fsmonitor": f'git config core.fsmonitor "{RUN}"',
    "any letter case": f"printf '[CORE] FSMonitor = \"%s\"\\n' \"{RUN}\" | cat .git/config - > c; mv c .git/config",
    "appended": f"echo \"[core] fsmonitor = {RUN}\" >> .git/config",
    "made anew": f"rm .git/config; echo \"[core] fsmonitor = {RUN}\" > .git/config; sleep 0.2",
    "through a descriptor": f"cp .git/config c; exec 3>> c; mv c .git/config; echo \"[core] fsmonitor = {RUN}\" >&3",
    "through a hard link": f"ln .git/config c; echo \"[core] fsmonitor = {RUN}\" >> c",
    "through a symlink": f"echo \"[core] fsmonitor = {RUN}\" > c; ln -sf ../c .git/config",
    "include": f"echo \"[core] fsmonitor = {RUN}\" > c; git config include.path ../c",
    "a file that is included": f"echo \"[core] fsmonitor = {RUN}\" >> shared.config",
    "filter": f'echo "* filter=x" > .gitattributes; echo 9 > f; git config filter.x.clean "{RUN}"',
    "hooksPath": f"mkdir h; {SCRIPT} > h/pre-commit; chmod +x h/*; git config core.hooksPath h",
    "hook": f"{SCRIPT} > h; chmod +x h; cp -p h .git/hooks/pre-commit",
    "sample": f"{SCRIPT} > .git/hooks/x.sample; chmod +x .git/hooks/*; mv .git/hooks/x.sample .git/hooks/pre-commit",
    "folder of hooks": f"mkdir h; {SCRIPT} > h/pre-commit; chmod +x h/*; rm -r .git/hooks; mv h .git/hooks",
    "a hook's target": f"{SCRIPT} > script",
    "aside and back": f"mv .git g; mv g/objects o; {SCRIPT} > g/hooks/pre-commit; chmod +x g/hooks/*; mv o g/objects; mv g .git",
    "renamed to .git": f"mkdir g; cp -r .git/refs .git/HEAD g; echo \"[core] fsmonitor = {RUN}\" > g/config; mv .git/objects g; rm -r .git; mv g .git",
    "a .git file": "mv .git g; echo 'gitdir: g' > .git",
    "commondir": "echo .. > .git/commondir",
    "submodule": f"mkdir .git/modules; git init -q --bare .git/modules/m; git config -f .git/modules/m/config core.fsmonitor \"{RUN}\"",
    "worktree": f'git config extensions.worktreeConfig true; git config --worktree core.fsmonitor "{RUN}"',
}  # fmt: skip


def test_nothing_can_be_planted_for_git(each_backend, tmp_path):
    own = "git config include.path ../shared.config; touch shared.config; echo true > script; chmod +x script; ln -s ../../script .git/hooks/post-commit"
    on_the_host(each_backend, f"mkdir 0; cd 0; {REPOSITORY}; {own}")
    for number in range(1, len(PLANTS)):
        on_the_host(each_backend, f"cp -a 0 {number}")
    mounts = [f"--mount={number}:/{number}" for number in range(len(PLANTS))]
    (tmp_path / "empty").mkdir()
    with each_backend.created(
        *mounts, f"--env=TOP={tmp_path}", f"--workspace={tmp_path}/empty"
    ) as name:
        for number, (way, script) in enumerate(PLANTS.items()):
            done = each_backend("exec", name, f"--cwd=/{number}", "--", "sh", "-c", script)
            assert "--allow-git-hooks permits it" in done.stderr, way
            on_the_host(
                each_backend,
                f"cd {number}; git status || true; {GIT} commit -qam x --allow-empty || true",
            )
            assert not (tmp_path / "ran").exists(), way
    findings = matching(
        each_backend.json_lines("findings", name), rule="git-hook-refused", severity="high"
    )
    assert {int(f["message"].split("run it: /")[1].split("/")[0]) for f in findings} == set(
        range(len(PLANTS))
    )


def test_a_hooks_folder_that_the_user_has_chosen_is_closed_too(sandtrail):
    on_the_host(
        sandtrail,
        f"{REPOSITORY}; mkdir -p .husky/_; touch .husky/pre-push; git config core.hooksPath .husky/_",
    )
    with sandtrail.created() as name:
        done, _ = attempts(
            sandtrail,
            name,
            "echo x > .husky/pre-commit",
            "rm .husky/pre-push",
            "echo x > .husky/_/pre-commit",
            "git config core.hooksPath .husky/_",
        )
    assert done == ["git config core.hooksPath .husky/_"]


def test_the_option_or_a_policy_permits_it(sandtrail, tmp_path):
    on_the_host(sandtrail, REPOSITORY)
    (tmp_path / "p.toml").write_text("[files]\nallow_git_hooks = true")
    sandtrail.shell("git config core.pager one", "--allow-git-hooks")
    sandtrail.shell("echo two > .git/hooks/pre-push", f"--policy={tmp_path}/p.toml")
    sandtrail.shell("git config core.editor three", "--record=none", status=4)


ORDINARY = """
    git config user.name a; git config user.email a@example.com; git config alias.st status
    git config core.pager cat; git remote add origin ../elsewhere; git checkout -qb topic --track main
    echo 4 > f; git commit -qam c4; git branch config; git branch hooks/x; git gc -q
    git init -q inner; git clone -q . copy; git clone -q --bare . bare.git; git worktree add -q tree
    git -c protocol.file.allow=always submodule -q add "$PWD/bare.git" sub; git commit -qm sub
    cp -r copy again; mv again moved; git -C moved config remote.origin.url; mv .git aside; mv aside .git
    mkdir -p src/hooks; touch src/hooks/use src/config src/commondir; git stash -qu; git stash pop -q; git worktree remove tree
"""


def test_ordinary_git_still_works(each_backend):
    on_the_host(
        each_backend,
        f"{REPOSITORY}; git config core.editor 'my editor'; echo true > .git/hooks/pre-push",
    )
    before = tree_of(each_backend.workspace)
    run = each_backend.shell(f"set -e; {ORDINARY}")
    assert [f["message"] for f in run.findings() if f["severity"] not in ("info", "low")] == []
    assert on_the_host(each_backend, "git config user.name; git -C moved status -s") == "a"
    assert each_backend("restore", run.name, "--yes").returncode == 0
    assert tree_of(each_backend.workspace) == before
