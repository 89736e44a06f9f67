import json
import re

import pytest

from sandtrail.record.redaction import Redactor

redactor = Redactor(b"key")
VALUE = "Zq8madeUp01xq9f8"
FORMATS = [
    "db:5432:prod:app:{}", "*:*:*:app:{}", "/var/run/postgresql:5432:*:app:a\\:{}",
    '{{"auths": {{"registry.test": {{"auth": "{}=="}}}}}}', "_auth={}==", "//npm.test/:_authToken={}", "//npm.test/:_password={}",
    "DefaultEndpointsProtocol=https;AccountName=a;AccountKey={}==;EndpointSuffix=core.windows.net",
    "Endpoint=sb://a.servicebus.windows.net/;SharedAccessKeyName=root;SharedAccessKey={}=",
    "Server=db;Uid=me;Pwd={};", "Server=db;User Id=me;Password={};",
    "https://a.blob.test/c?sv=2022-11-02&sp=r&sig={}%3D", "https://a.test/?sig={}", "<a>https://a.test/?a=1&amp;sig={}</a>",
    '"https://a.test/?a=1\\u0026sig={}"', "https://s3.test/k?X-Amz-Expires=60&X-Amz-Signature={}",
    "https://gcs.test/k?X-Goog-Signature={}", "https://cdn.test/k?Expires=1&Signature=a~{}__&Key-Pair-Id=K1",
    "production:\n  password: {}\n  host: a", "db: {{user: me, password: {}}}", "password: |\n  {}\nhost: a", "  pass: {}",
    "secret_key_base: {}", "env:\n- name: DB_PASSWORD\n  value: {}", "user:\n  client-key-data: {}==", "user:\n  token: {}",
    "kind: Secret\ndata:\n  anything: {}==\ntype: Opaque", "[client]\npassword    = {}", "[client]\npassword={}", "pwd = {}",
    'password = "{}"', "spring.datasource.password={}", "<password>{}</password>", "<db:password>{}</db:password>",
    '<add key="ClearTextPassword" value="{}" />', '<property name="db.password">{}</property>',
    "machine h\n  login me\n  password {}", "machine h password {} login me", "me:$apr1$salt1234${}abcdef",
    "me:$2y$10${}abcdefghijkl", "requirepass {}", "'password' => '{}',",
]  # fmt: skip


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("template", FORMATS)
def test_a_format_is_kept_out_of_output_spans_and_diffs(template, line_end):
    text = f"first\n{template.format(VALUE)}\nlast\n".replace("\n", line_end)
    for kept in (
        redactor.text(text),
        redactor.text("filler\n" * 3000 + text),
        redactor.document(json.dumps({"output": text})),
    ):
        assert "madeUp" not in kept and "first" in kept and "last" in kept
    assert redactor.holds_secret(text)


@pytest.mark.parametrize(
    "prefix", ["+", "-", "a.yml:", "conf/a.yml:12:", "    12\t", "  12→", "# "]
)
@pytest.mark.parametrize("line", ["  password: {}", "db:5432:prod:app:{}", "password = {}"])
def test_lines_as_diff_grep_and_agents_print_them(prefix, line):
    assert "madeUp" not in redactor.text(prefix + line.format(VALUE))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("?sig=a1b2c&x=1", "?sig=*&x=1"),
        ("?next=https%3A%2F%2Fa%3Fsig%3Da1b2c%26x%3D1", "?next=https%3A%2F%2Fa%3Fsig%3D*%26x%3D1"),
        ("password: made up phrase # note", "password: * # note"),
        ("password: a&b;c", "password: *"),
        ("echo 'db:5432:prod:app:weak' >.pgpass", "echo 'db:5432:prod:app:*' >.pgpass"),
        ("az storage ls --account-key a1b2 --all", "az storage ls --account-key * --all"),
        ("CREATE ROLE me WITH PASSWORD 'weak';", "CREATE ROLE me WITH PASSWORD '*';"),
        ("define('DB_PASSWORD', 'weak');", "define('DB_PASSWORD', '*');"),
    ],
)
def test_only_the_secret_goes(text, expected):
    assert re.sub(r"\[REDACTED:.*?\]", "*", redactor.text(text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "root:x:0:0:root:/root:/bin/bash", "src/a.c:1204:17:warning:unused", "fe80:0000:ab:cd:ef:01:23:45",
        "arn:aws:iam::123456789012:user/me", "12:30:45:1234:a", "--- PASS: TestLogin (0.00s)", "pass: 12",
        "def check(self, password: bytes, salt: bytes):", "pwd = os.getcwd()", '"auth": "none"',
        "kind: ConfigMap\ndata:\n  level: debugging", "https://a.test/?design=modern",
    ],
)  # fmt: skip
def test_ordinary_output_stays_whole(text):
    assert redactor.text(text) == text


@pytest.mark.parametrize(
    "document",
    [
        {"auths": {"registry.test": {"auth": f"{VALUE}=="}}},
        {"env": [{"name": "DB_PASSWORD", "value": VALUE}]},
        {"kind": "Secret", "data": {"anything": VALUE}},
        {"user": {"client-key-data": VALUE}},
    ],
)
def test_json_is_redacted_and_stays_json(document):
    text = json.dumps(document | {"auth": "none"}, indent=2)
    assert "madeUp" not in redactor.text(text) + redactor.document(text)
    assert json.loads(redactor.document(text))["auth"] == "none"
