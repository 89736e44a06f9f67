"""The workspace is at its host path and at /workspace, and has one name in the record."""

from tests.support import W, matching


def test_it_is_the_working_directory_and_the_same_folder(user_of_each, workspace):
    run = user_of_each.shell(f"pwd; echo a > a; cat {W}/a; mv a {W}/b; ls -a .. | xargs")
    assert run.stdout == f"{workspace}\na\n. .. workspace\n"


def test_a_file_has_one_name_however_it_was_reached(user_of_each, workspace):
    (workspace / "sub").mkdir()
    (workspace / "link").symlink_to(workspace / "sub")
    ways = ["sub/1", f"{workspace}/sub/2", f"{W}/sub/3", "../workspace/sub/4", "link/5"]
    run = user_of_each.shell(f"touch {' '.join(ways)}; cd sub; rm {workspace}/sub/1; /bin/true")
    events = run.events()
    written = matching(events, kind="file.open", access="write", flags=[])
    assert [event["path"] for event in written] == [f"{W}/sub/{n}" for n in range(1, 6)]
    assert matching(events, kind="file.delete", path=f"{W}/sub/1")
    assert matching(events, kind="process.exec", argv=["/bin/true"], cwd=f"{W}/sub")
    asked = ["sub/2", f"{workspace}/sub/3", f"{W}/sub/4", f"{workspace}/sub/6"]
    assert [run.touched(name) for name in asked] == ["yes", "yes", "yes", "no"]
    assert run.account()["complete"]


def test_a_program_and_a_finding_have_that_name_too(user_of_each, workspace, outside):
    outside("cp /bin/cat tool; mkdir .aws; echo made-up > .aws/credentials")
    run = user_of_each.run(f"{workspace}/tool", f"{workspace}/.aws/credentials")
    assert matching(run.events(), kind="process.exec", exe=f"{W}/tool", path=f"{W}/tool")
    assert [f for f in run.findings() if f"{W}/.aws/credentials" in str(f)]


def test_what_is_hidden_or_read_only_is_so_by_both_names(user_of_each, workspace, outside):
    outside("echo made-up-71 > .env; mkdir docs; echo old > docs/a")
    script = "; ".join(f"cat {top}/.env; echo new > {top}/docs/a" for top in (W, workspace))
    run = user_of_each.shell(script, "--hide", ".env", "--read-only", "docs", status=None)
    assert "made-up-71" not in run.stdout
    assert (workspace / "docs/a").read_text() == "old\n"


def test_a_path_with_a_comma_a_colon_and_a_space(user_of_each, tmp_path):
    (folder := tmp_path / "é, b:c").mkdir()
    run = user_of_each.but(workspace=folder).shell("pwd; : > made")
    assert run.stdout == f"{folder}\n"
    assert matching(run.events(), path=f"{W}/made", flags=[])


def test_a_named_workspace_has_no_host_path(user):
    assert user.run("pwd", options=["--workspace", "@host-path"]).stdout == f"{W}\n"


def test_ls_takes_a_path_and_text_is_utf8(user_of_each):
    assert user_of_each.shell("ls -d .; printf é | wc -m").stdout == ".\n1\n"
