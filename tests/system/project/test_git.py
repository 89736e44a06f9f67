"""Git in a sandbox sees the repository as it is outside, and harms nothing that it cannot see."""

import re
import subprocess

import pytest

from tests.support import new_name

REPOSITORY = "git init -q; git add .; git commit -q --allow-empty -m first"
COMMIT = "echo b > b; git add b; git commit -qm from-inside"


def test_a_commit_in_a_linked_worktree(user_of_each, workspace, outside):
    outside(f"mkdir main; cd main; {REPOSITORY}; echo made-up-12 > untracked")
    outside("git -C main worktree add -q ../feature -b feature")
    inside = user_of_each.but(workspace=workspace / "feature")
    run = inside.shell(f"{COMMIT}; cat ../main/untracked; git status --short")
    assert run.stdout == ""
    assert outside("git -C main log -1 --format='%s %an' feature") == "from-inside Someone\n"


def test_a_commit_in_a_submodule(user_of_each, workspace, outside):
    outside(f"mkdir lib top; (cd lib; {REPOSITORY}); cd top; {REPOSITORY}")
    outside("cd top; git -c protocol.file.allow=always submodule -q add ../lib")
    user_of_each.but(workspace=workspace / "top/lib").shell(COMMIT)
    assert outside("git -C top/lib log -1 --format=%s") == "from-inside\n"


def test_a_subfolder_takes_nothing_for_deleted(user_of_each, workspace, outside):
    outside(f"mkdir app other; echo a > app/a; echo o > other/o; ln -s o other/l; {REPOSITORY}")
    outside("echo b >> app/a; echo made-up-55 > other/untracked; echo edited >> other/o")
    script = "git status --short; cat ../other/untracked; git add -A; git commit -qam inside"
    assert user_of_each.but(workspace=workspace / "app").shell(script).stdout == " M a\n"
    assert outside("git show --format= --name-status") == "M\tapp/a\n"
    assert outside("git status --short") == " M other/o\n?? other/untracked\n"


def test_a_worktree_made_inside_works_outside(user, outside):
    outside(REPOSITORY)
    user.run("git", "worktree", "add", "-q", "trees/x")
    assert outside("git -C trees/x branch --show-current") == "x\n"


@pytest.mark.parametrize("start", ["main", "main/sub", "other"])
def test_prune_spares_a_worktree_that_is_out_of_sight(user_of_each, workspace, outside, start):
    outside(f"mkdir -p main/sub; cd main; : > sub/a; {REPOSITORY}")
    outside("cd main; for tree in ../feature ../other within; do git worktree add -q $tree; done")
    inside = user_of_each.but(workspace=workspace / start)
    inside.shell("git worktree prune; git gc -q; git log --oneline")
    assert outside("for t in feature other main/within; do git -C $t status --short; done") == ""


def test_a_planted_link_to_another_repository_lends_nothing(user, workspace, outside):
    outside(f"mkdir private mine; cd private; {REPOSITORY}")
    outside(f"echo 'gitdir: {workspace}/private/.git' > mine/.git")
    run = user.but(workspace=workspace / "mine").shell(f"ls {workspace}")
    assert run.stdout == "mine\n"


def test_only_harmless_settings_go_in(user, user_folder, outside):
    outside(f"{REPOSITORY}; git config --global url.https://made-up-token@example.com.insteadOf x")
    outside("mkdir -p ~/.config/git; echo '*.swp' > ~/.config/git/ignore; : > a.swp")
    run = user.shell("git config --list; git status --short")
    assert "user.email=someone@example.com" in run.stdout
    assert "made-up-token" not in run.stdout
    assert "a.swp" not in run.stdout


def test_no_lend_keeps_the_repository_out(user, workspace, outside):
    outside(f"mkdir app; : > app/a; {REPOSITORY}")
    run = user.but(workspace=workspace / "app").shell("git status", "--no-lend", status=128)
    assert "not a git repository" in run.stderr


def test_a_hook_written_into_the_lent_repository_is_refused(user, workspace, outside):
    outside(f"mkdir lib top; (cd lib; {REPOSITORY}); cd top; {REPOSITORY}")
    outside("cd top; git -c protocol.file.allow=always submodule -q add ../lib")
    inside = user.but(workspace=workspace / "top/lib")
    run = inside.shell(': > "$(git rev-parse --git-path hooks)/pre-commit"', status=2)
    assert [finding["rule"] for finding in run.findings()] == ["git-hook-refused"]


def test_a_child_has_the_repository_only_as_it_has_the_workspace(user, workspace, outside):
    outside(f"mkdir main; cd main; {REPOSITORY}; git worktree add -q ../feature -b feature")
    (workspace / "policy.toml").write_text("[children]\ncount = 3")
    script = "; ".join(
        f"sandtrail run --workspace {kind} -- git -C {workspace}/feature branch {kind}"
        for kind in ("empty", "read-only", "shared")
    )
    user.but(workspace=workspace / "feature").shell(script, f"--policy={workspace}/policy.toml")
    assert outside("git -C main branch --list empty read-only shared").split() == ["shared"]


TWO_BRANCHES = f"""
mkdir app other; echo a > app/a; echo o > other/o; echo g > gone; {REPOSITORY}; git branch -m main
git checkout -qb feature; echo o2 > other/o; mkdir new; echo n > new/n; git rm -q gone
git add .; git commit -qm feature; git checkout -q main
"""
EDIT = "echo more >> a; git add -A; git commit -qam inside; git show --format= --name-status"


@pytest.mark.parametrize(
    "move",
    [
        "git checkout -q feature",
        "git merge -q --no-ff feature",
        "git reset -q --hard feature",
        "echo c > c; git add c; git commit -qm c; git rebase -q feature",
    ],
)
def test_a_subfolder_follows_its_git_to_another_commit(user_of_each, workspace, outside, move):
    outside(TWO_BRANCHES)
    run = user_of_each.but(workspace=workspace / "app").shell(f"set -e; {move}; {EDIT}")
    assert run.stdout == "M\tapp/a\n"
    assert outside("git diff --name-only feature HEAD -- other new gone") == ""
    assert outside("cat other/o gone") == "o\ng\n"
    assert "gone and 2 more outside the workspace stayed behind" in run.stderr


def test_a_subfolder_follows_the_hosts_git(user_of_each, workspace, outside):
    outside(TWO_BRANCHES)
    inside = user_of_each.but(workspace=workspace / "app")
    with inside.created() as name:
        assert inside("exec", name, "--", "git", "status", "--short").stdout == ""
        outside("git merge -q feature")
        assert inside("exec", name, "--", "sh", "-c", EDIT).stdout == "M\tapp/a\n"
        outside("git rm -qr new; echo f > new; git add new; git commit -qm file")
        assert inside("exec", name, "--", "sh", "-c", EDIT).stdout == "M\tapp/a\n"
        assert "behind" not in inside("stop", name).stderr
    assert inside.show(name)["complete"]


def test_the_copy_follows_while_a_command_runs(user, workspace, outside):
    outside(TWO_BRANCHES)
    host = subprocess.Popen(
        ["sh", "-c", "until [ -e app/up ]; do sleep 0.05; done; git merge -q feature"],
        cwd=workspace,
    )
    script = ": > up; until [ -e ../new/n ] && grep -qs o2 ../other/o; do sleep 0.1; done; ls .."
    try:
        assert user.but(workspace=workspace / "app").shell(script).stdout == "app\nnew\nother\n"
    finally:
        host.kill()
        host.wait()


def test_the_copy_is_not_updated_through_a_link(user, workspace, outside):
    outside(f"mkdir private; echo mine > private/o; mkdir top; cd top; {TWO_BRANCHES}")
    inside = user.but(workspace=workspace / "top/app")
    with inside.created() as name:
        script = f"rm -rf ../other; ln -s {workspace}/private ../other; ln -s other ../new"
        assert inside("exec", name, "--", "sh", "-c", script).returncode == 0
        outside("git -C top merge -q feature")
        assert inside("exec", name, "--", "test", "-e", "../gone").returncode == 1
    assert outside("ls private; cat private/o") == "o\nmine\n"


def test_an_edit_outside_the_subfolder_fails(user_of_each, workspace, outside):
    outside(TWO_BRANCHES)
    run = user_of_each.but(workspace=workspace / "app").shell("echo x >> ../other/o", status=2)
    assert "Permission denied" in run.stderr


def test_converted_files_outside_the_subfolder_are_unchanged(user, workspace, outside):
    outside("""printf '*.bat eol=crlf\\n*.c ident\\n' > .gitattributes; echo '$Id$' > a.c""")
    outside(f"mkdir app; : > app/a; echo one > a.bat; {REPOSITORY}; rm a.*; git checkout -q .")
    run = user.but(workspace=workspace / "app").shell("git status --short; cat ../a.c")
    assert run.stdout == outside("cat a.c") != "$Id$\n"


def test_a_forged_index_brings_in_no_untracked_file(user, workspace, outside):
    outside(f"mkdir app; : > app/a; {REPOSITORY}; echo made-up-31 > secret")
    inside = user.but(workspace=workspace / "app")
    inside.shell("echo 0123456789 > ../secret; git add ../secret")
    assert inside.run("cat", "../secret").stdout == "0123456789\n"


def test_a_snapshot_of_a_subfolder_has_its_repository(user, workspace, outside):
    outside(TWO_BRANCHES)
    inside, snapshot = user.but(workspace=workspace / "app"), new_name()
    with inside.created() as name:
        assert inside("exec", name, "--", "sh", "-c", "git status; : > ../x").returncode == 0
        assert inside("snapshot", name, snapshot).returncode == 0
    copy = inside("create", "--from", snapshot).stdout.strip()
    done = inside("exec", copy, "--", "sh", "-c", "git status --short; cat ../other/o; git tag t")
    inside("stop", copy)
    assert done.stdout == "o\n"
    assert outside("git tag") == ""


SUBMODULE = f"""(mkdir ../lib; cd ../lib; {REPOSITORY}); {REPOSITORY}
git -c protocol.file.allow=always submodule -q add ../lib deps/lib"""
BARE = f"(mkdir ../source; cd ../source; {REPOSITORY}); git clone -q --bare ../source"


@pytest.mark.parametrize(
    ("layout", "repository"),
    [
        (SUBMODULE, "deps/lib"),
        (f"{BARE} .bare; echo 'gitdir: ./.bare' > .git", "."),
        (f"mkdir -p group/one; cd group/one; {REPOSITORY}", "group/one"),
    ],
    ids=["submodule", "bare", "nested"],
)
def test_prune_spares_the_worktrees_of_each_repository(
    user, workspace, outside, layout, repository
):
    outside(f"mkdir top; cd top; {layout}")
    outside(f"git -C top/{repository} worktree add -q {workspace}/feature")
    user.but(workspace=workspace / "top").run("git", "-C", repository, "worktree", "prune")
    assert outside("git -C feature branch --show-current") == "feature\n"


def test_a_worktree_in_a_bare_repository_sees_only_gits_files(user_of_each, workspace, outside):
    outside(f"mkdir top; cd top; {BARE} shop; cd shop; git worktree add -q trees/a")
    outside("cd top/shop; git worktree add -q trees/b; git worktree add -q c; mkdir notes")
    outside("cd top/shop; for file in todo notes/a trees/b/x c/x; do echo made-up-7 > $file; done")
    script = f"{COMMIT}; git worktree prune; grep -r made-up-7 ../..; : > ../../hooks/pre-push"
    run = user_of_each.but(workspace=workspace / "top/shop/trees/a").shell(script, status=2)
    assert run.stdout == ""
    assert [finding["rule"] for finding in run.findings()] == ["git-hook-refused"]
    assert outside("git -C top/shop/trees/b log -1 --format=%s a") == "from-inside\n"


@pytest.mark.parametrize(
    ("option", "cure"),
    [
        ("--separate-git-dir=elsewhere", "git config core.worktree"),
        ("--shared", "git repack -a -d"),
    ],
)
def test_a_repository_that_cannot_work_names_a_cure(user, workspace, outside, option, cure):
    outside(f"(mkdir source; cd source; {REPOSITORY}); git clone -q {option} source top")
    inside = user.but(workspace=workspace / "top")
    command = re.search(f"`({cure}.*?)`", inside.run("git", "log", status=128).stderr)[1]
    outside(f"cd top; {command}")
    assert inside.run("git", "log", "--format=%s").stdout == "first\n"


@pytest.mark.parametrize("start", ["main/app", "feature"])
@pytest.mark.parametrize("name", [".git", ".git/hooks", "../.git"])
def test_protecting_git_covers_a_lent_repository(user, workspace, outside, start, name):
    outside(f"mkdir -p main/app; cd main; : > app/a; {REPOSITORY}; git worktree add -q ../feature")
    inside, script = user.but(workspace=workspace / start), "git log --format=%s && git branch new"
    assert inside.shell(script, f"--hide={name}", status=128).stdout == ""
    assert inside.shell(script, f"--read-only={name}", status=128).stdout == "first\n"


def test_touched_takes_a_path_beside_the_workspace(user, workspace, outside):
    outside(TWO_BRANCHES)
    run = user.but(workspace=workspace / "app").run("cat", "../other/o")
    assert run.touched("../other/o") == "yes"
