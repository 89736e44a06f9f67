import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.options.images.names import ImageName, is_listed
from sandtrail.options.resolving import sandbox_options
from sandtrail.options.sandbox import checked_options

DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("python:3.12-slim", "docker.io/library/python:3.12-slim"),
        ("docker://python", "docker.io/library/python:latest"),
        ("index.docker.io/python", "docker.io/library/python:latest"),
        ("ada/my_app:V1", "docker.io/ada/my_app:V1"),
        ("localhost/app", "localhost/app:latest"),
        ("localhost:5000", "docker.io/library/localhost:5000"),
        ("Images.Test:5000/a/b--c", "images.test:5000/a/b--c:latest"),
        (f"[::1]:5000/app:1@{DIGEST}", f"[::1]:5000/app@{DIGEST}"),
    ],
)
def test_names_mean_what_they_do_to_docker(text, canonical):
    assert ImageName.parse(text).canonical == canonical


@pytest.mark.parametrize(
    "text",
    ["Python", "-x", "a b", "a:", "a:1\n", "a//b", "a.test/../b", "a@sha256:12", "é", "a" * 600,
     "https://a.test/b", "a" * 400 + "!", f"a:1 (docker image {DIGEST})"],
)  # fmt: skip
def test_what_is_no_name(text):
    with pytest.raises(SandtrailError, match="no image's name"):
        ImageName.parse(text)


@given(st.lists(st.sampled_from([*"ab1A./:-_@ \0", "localhost", "docker.io", DIGEST])).map("".join))
def test_a_name_reads_back_and_is_no_option_or_path(text):
    with contextlib.suppress(SandtrailError):
        name = ImageName.parse(text)
        assert ImageName.parse(str(name)) == name
        assert ImageName.parse(name.canonical).canonical == name.canonical
        assert str(name)[0] not in "-/." and " " not in str(name)


def test_a_file_comes_before_a_name_and_a_mistyped_path_is_never_pulled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("python", "odd:1"):
        (tmp_path / folder).mkdir()
        assert checked_options(image=folder).image == str(tmp_path / folder)
    assert checked_options(image="python:3").image == "python:3"
    assert checked_options(image="docker://python").image == "python:latest"
    for path in ("root.TAR.gz", "./root", "/no/root", "python/root", "root/", Path("root"), ""):
        with pytest.raises(SandtrailError, match=r"No such file|is empty"):
            checked_options(image=path)


def test_pull_needs_a_name():
    for options in (
        {"pull": "always"},
        {"pull": "never", "image": "/usr"},
        {"pull": "daily", "image": "a:1"},
    ):
        with pytest.raises(SandtrailError, match="--pull"):
            checked_options(**options)


def test_a_template_names_an_image_and_only_a_local_caller_pulls_as_the_owner(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    home = Home.open(tmp_path / "home")
    for folder in (home.templates / "beside", tmp_path / "node"):
        folder.mkdir(parents=True)
    for image, wanted in (("beside", str(home.templates / "beside")), ("node", "node:latest")):
        (home.templates / "t.toml").write_text(f'image = "{image}"')
        remote = sandbox_options(home, template="t", workspace="node")
        assert (remote.image, remote.pulls_as_owner) == (wanted, False)
    assert sandbox_options(home, template="t", workspace="node", lend=False).pulls_as_owner
    home.system = tmp_path
    assert not sandbox_options(home, template="t", workspace="node", lend=False).pulls_as_owner


def test_a_list_has_a_name_in_any_spelling_but_no_other_version():
    listed = ["/srv/data", "python:3.12", "node"]
    assert is_listed("docker.io/library/python:3.12", listed) and is_listed("node:latest", listed)
    for other in ("python", f"python:3.12@{DIGEST}", "a.test/python:3.12", "/srv/other", ""):
        assert not is_listed(other, listed)
