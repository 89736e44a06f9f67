import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.record.redaction import Redactor

redactor = Redactor(b"key")


def marked(argv):
    return [re.sub(r"\[REDACTED:[\w.-]+:[0-9a-f]{12}\]", "*", a) for a in redactor.argv(argv)]


@pytest.mark.parametrize(
    "secret",
    [
        "sk-ant-api03-" + "x" * 40, "sk-proj-" + "aB_-" * 12, "sk-" + "a1" * 24, "AKIA" + "MADEUP00" * 2,
        "ghp_" + "a" * 36, "github_pat_" + "a_" * 30, "xoxb-1234-5678-madeup", "AIza" + "b" * 35,
        "sk_live_" + "c" * 24, "eyJhbGciOiJub25lIn0.eyJtYWRlIjoidXAifQ.c2ln",
        "-----BEGIN RSA PRIVATE KEY-----\nbWFkZS11cA==\n-----END RSA PRIVATE KEY-----",
    ],
)  # fmt: skip
def test_token_shapes(secret):
    assert marked(["echo", f"a {secret} b", f"/tmp/x_{secret}"]) == ["echo", "a * b", "/tmp/x_*"]


@pytest.mark.parametrize(
    "template",
    [
        ["psql", "postgres://me:{}@db/x"],
        ["redis-cli", "-u", "redis://:{}@db"],
        ["curl", "-H", "Authorization: Bearer {}", "host"],
        ["sh", "-c", "curl -H 'x-api-key: {}' host"],
        ["curl", "-s", "-u", "me:{}", "host"],
        ["curl", "host/?a=1&access_token={}&b=2"],
        ["curl", "-d", '{{"password": "{}", "user": "me"}}'],
        ["tool", "--password", "{}", "file"],
        ["tool", "--db-password={}"],
        ["sh", "-c", 'tool --token "{}" && ls'],
        ["sh", "-c", "PGPASSWORD={} psql"],
        ["env", "AWS_SECRET_ACCESS_KEY={}", "aws"],
        ["/usr/bin/mysql", "-uroot", "-p{}", "db"],
        ["env", "AZURE_OPENAI_KEY={}", "true"],
        ["git", "clone", "https://{0}{0}{0}@host/x"],
        ["sshpass", "-p", "{}", "ssh"],
        ["docker", "login", "-u", "me", "-p", "{}"],
    ],
    ids=" ".join,
)
def test_secrets_known_by_their_place(template):
    assert marked([a.format("m4de-up") for a in template]) == [
        re.sub(r"\*+", "*", a.format("*")) for a in template
    ]


@pytest.mark.parametrize(
    "line",
    [
        "STRIPE_KEY={}", "SECRET_KEY_BASE={}", "API_TOKEN_PROD='{}'", "PASSWORD=a&{}", "- password:   {} # prod",
        '"password" : "{}"', "machine h login me password {}", "postgres://u:a/{}@db", '{{"OPENAI_KEY": "{}"}}',
        '[["Authorization", "Bearer {0}{0}"]]',
    ],
)  # fmt: skip
def test_secrets_in_files_that_a_command_prints(line):
    assert "m4de" not in redactor.text(f"first\n{line.format('m4de-up')}\nlast")


def test_a_whole_argument_goes_even_with_spaces_in_it():
    argv = ["tool", "--password", "two words;x", "--secret=a b", "kept"]
    assert marked(argv) == ["tool", "--password", "*", "--secret=*", "kept"]


@pytest.mark.parametrize(
    "argv",
    [
        ["curl", "http://host:8080/users/me@example.test"],
        ["env", "GOOGLE_APPLICATION_CREDENTIALS=/a/b.json", "TOKEN_FILE=x", "MAX_TOKENS=100"],
        ["mkdir", "-p", "a/b"],
        ["git", "clone", "ssh://git@host:22/r"],
        ["tool", "--max-tokens=100", "--password-file", "p", "--token", "--next"],
        ["cat", "task-" + "0123456789" * 3],
        ["sh", "-c", "tool --token $TOKEN; echo $PWD"],
        ["git", "commit", "-m", "reset the password flow"],
    ],
    ids=" ".join,
)
def test_ordinary_commands_stay_whole(argv):
    assert redactor.argv(argv) == argv


def test_fingerprints_are_keyed_and_the_same_wherever_the_secret_stands():
    places = [["x", "--password", "m4de-up"], ["x", "ftp://a:m4de-up@h"]]
    marks = {re.search(r":(\w{12})\]", " ".join(redactor.argv(argv)))[1] for argv in places}
    assert marks == {redactor.fingerprint("m4de-up")}
    assert Redactor(b"other").fingerprint("m4de-up") not in marks


def test_only_secret_looking_variables_are_learned():
    learned = Redactor(b"key")
    learned.learn(
        {"MY_API_KEY": "first", "DB": "pg://u:second@h", "AUTHOR": "third", "KEY_FILE": "/fourth"}
    )
    assert (
        re.sub(r"\[.*?\]", "*", learned.name("first second third /fourth")) == "* * third /fourth"
    )


@given(
    st.lists(
        st.text() | st.sampled_from(["--password", "a=b", "://u:p@", "token=", '"', "-p", "mysql"])
    )
)
def test_arguments_keep_their_number_and_are_changed_only_by_marks(argv):
    for before, after in zip(argv, marked(argv), strict=True):
        assert re.fullmatch(re.escape(after).replace(r"\*", ".+"), before, re.DOTALL)
