import base64
import codecs
import json
import random

import pytest

from sandtrail.record.redaction import Redactor
from sandtrail.record.secrets import harmless, memory

V = "Zq8madeUp0123456789"
BODY = base64.encodebytes(random.Random(1).randbytes(300)).decode()
KEY = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{BODY}-----END OPENSSH PRIVATE KEY-----\n"
CERTIFICATE = f"-----BEGIN CERTIFICATE-----\n{BODY}-----END CERTIFICATE-----\n"
SSH_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + BODY[:43]


def learned(name, content):
    redactor = Redactor(b"key")
    raw = content if isinstance(content, bytes) else content.encode()
    return redactor.learn_file(f"/workspace/{name}", raw), redactor.known_values


@pytest.mark.parametrize(
    ("name", "content", "key"),
    [
        (".env", f"DEBUG=1\nAPI_TOKEN={V}\n", "API_TOKEN"),
        (".env.local", f"export STRIPE_KEY='{V}' # live\n", "STRIPE_KEY"),
        (".env", f"DATABASE_URL=postgres://me:{V}@db.example.com/x\n", "url_password"),
        (".env.example", f"API_KEY={V}\n", "API_KEY"),
        (".pgpass", f"db:5432:prod:app:{V}\n", "password"),
        (".netrc", f"machine h\n login me\n password {V}\n", "password"),
        (".npmrc", f"//npm.test/:_authToken={V}\n", "_authToken"),
        (".git-credentials", f"https://me:{V}@git.test\n", "url_password"),
        (".aws/credentials", f"[default]\naws_access_key_id = AKIA{'MADEUP23' * 2}\naws_secret_access_key = {V}\n", "aws_secret_access_key"),
        ("storage.txt", f"Protocol=https;AccountName=a;AccountKey={V};Suffix=b\n", "AccountKey"),
        ("database.yml", f"production:\n  password: {V} # old\n  host: a\n", "password"),
        ("settings.json", json.dumps({"a": {"apiKey": V}}), "apiKey"),
        ("app.toml", f'[db]\nclient_secret = "{V}"\n', "client_secret"),
        ("app.properties", f"db.password={V}\n", "db_password"),
        ("settings.xml", f"<server><password>{V}</password></server>", "password"),
        (".kube/config", f"users:\n- user:\n    token: {V}\n", "token"),
        ("my.cnf", f"[client]\npassword = {V}\n", "password"),
        ("prod.tfvars", f'db_password = "{V}"\n', "db_password"),
        ("token.txt", f"{V}\n", "token"),
        (".vault-token", V, "token"),
    ],
)  # fmt: skip
def test_a_secret_is_learned_however_the_file_was_saved(name, content, key):
    for saved in (
        content.encode(),
        codecs.BOM_UTF8 + content.replace("\n", "\r\n").encode(),
        content.encode("utf-16"),
    ):
        assert learned(name, saved) == (True, {V: f"file.{key}"})


def test_dockers_auth_is_known_in_both_forms():
    auth = base64.b64encode(f"me:{V}".encode()).decode()
    content = json.dumps({"auths": {"a.test": {"auth": auth}}})
    assert learned("config.json", content) == (True, {auth: "file.auth", V: "file.auth"})


def test_a_hash_counts_in_a_password_file_but_not_as_a_records_field():
    assert learned(".htpasswd", f"me:$apr1$salt1234${V}\n")[0]
    assert not learned("users.json", f'{{"password_hash": "{V}"}}')[0]


def test_private_keys_and_key_stores():
    expected = (True, {BODY.strip(): "file.private-key"})
    assert learned("deploy", KEY) == learned("a.json", json.dumps({"private_key": KEY})) == expected
    binary = b"0\x82\0" + random.Random(1).randbytes(900)
    assert learned("client.p12", binary)[0] and not learned("truststore.jks", binary)[0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".env", "PASSWORD=made-up\n"), (".env", "DB_PASSWORD=hunter2"), (".aws/credentials", "made-up\n"),
        ("database.yml", "password: swordfish\n"), (".pgpass", "db:5432:prod:app:weak\n"),
    ],
)  # fmt: skip
def test_a_weak_secret_counts_but_is_not_sought_elsewhere(name, content):
    assert learned(name, content) == (True, {})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((".env", f"DEBUG=1\nAPI_KEY={value}\nPORT=3000\n") for value in (
            "", '""', "changeme", "your-key-here", "xxx", "${KEY}", "$KEY", "<token>", "ghp_" + "x" * 36, "sk-...",
            "dev-secret-key", "/run/secrets/key", "true", " # fill in",
        )),
        (".env", "AUTH_MODE=basic\nTOKEN_TTL=3600\nSORT_KEY=created_at\nTOKEN_URL=https://a.test/token\n"),
        (".env", f"NEXT_PUBLIC_API_KEY=AIza{V}{V[:16]}\n"), (".env", ""), (".env", "API_KEY=\n"), (".env", "DEBUG=1\n"),
        (".env", "DATABASE_URL=postgres://postgres:postgres@localhost/app\n"),
        ("compose.yml", "environment:\n  POSTGRES_PASSWORD: postgres\n  - DB_PASSWORD=password\n"),
        ("ca.pem", CERTIFICATE), (".ssh/id_ed25519.pub", f"{SSH_KEY} me@host\n"), (".ssh/known_hosts", f"a.test {SSH_KEY}\n"),
        (".npmrc", "save-exact=true\n//npm.test/:_authToken=${NPM_TOKEN}\n"), (".aws/config", "[default]\nregion = eu-west-1\n"),
        ("package.json", '{"dependencies": {"jsonwebtoken": "^9.0.2", "next-auth": "5.0.0-beta.25", "registry-auth-token": ">=5.0.2 <6"}}'),
        ("package.json", '{"scripts": {"gen:token": "tsx gen2.ts", "test:auth": "jest"}, "dependencies": {"x-token": "npm:y@1.2.3", "a-auth": "workspace:*", "generate-password": "~1.7.1", "z-password": "latest"}}'),
        ("package-lock.json", f'{{"node_modules/path-key": {{"integrity": "sha512-{BODY[:76]}abcdefghij=="}}}}'),
        ("pnpm-lock.yaml", "  jsonwebtoken: 9.0.2\n  next-auth: 4.24.5(next@14.1.0)(react@18.2.0)\n"),
        ("ci.yml", "permissions:\n  id-token: write\nwith:\n  token: ${{ secrets.TOKEN }}\n  password: ${{secrets.PW}}\n  key: deps-1a2b3c4d5e\n  persist-credentials: false\n"),
        ("deploy.yaml", "secretName: app-tls\nexistingSecret: db-main-2\nsecret: app-config\npassword: {{ .Values.db }}\n"),
        ("texts.json", '{"password": "Enter your password", "forgotPassword": "Forgot it?", "token": "Jeton"}'),
        ("locales/es.json", '{"password": "clave", "newPassword": "密码"}'),
        ("openapi.yaml", "password:\n  type: string\ntoken: string\n"),
        ("page.json", '{"nextPageToken": "CiAKGjBpNDd2Nmp2", "eos_token": "<|endoftext|>"}'),
        ("VERSION", V), ("app.config", '<a publicKeyToken="b77a5c561934e089"/>'),
    ],
)  # fmt: skip
def test_no_secret(name, content):
    assert learned(name, content) == (False, {})


def test_test_data_cannot_crowd_out_a_credential():
    redactor, chance = Redactor(b"key"), random.Random(1)
    for number in range(8):
        rows = [{"token": chance.randbytes(16).hex()} for _ in range(200)]
        assert redactor.learn_file(f"/w/{number}.json", json.dumps(rows).encode())
    redactor.learn_file("/w/.env", f"API_TOKEN={V}".encode())
    assert V in redactor.known_values and len(redactor.known_values) <= memory.MAX_FILE_VALUES


@pytest.mark.parametrize(
    "content",
    [
        "", "DEBUG=1\r\nPORT=3000\r\n", "# Copy this to .env\nAPI_KEY=\nTOKEN=<token>\nSECRET=your-secret-here\n", CERTIFICATE,
        "save-exact=true\nregistry=https://npm.test/\n", "[default]\nregion = eu-west-1\n", f"{SSH_KEY} me@host\n",
        "export NODE_ENV=production # or development\nURL=http://localhost:3000\n",
    ],
)  # fmt: skip
def test_what_a_diff_may_show_of_a_credential_path(content):
    assert harmless.is_harmless(content.encode())


@pytest.mark.parametrize(
    "content",
    [
        f"FOO={V}", f"# was {V}", "# PASSWORD=weak", "PASSWORD=secret", "PIN=1234", "a-bare-phrase", "\0\1\2", CERTIFICATE + KEY,
        f"HOOK=https://example.com/{V}", "URL=redis://:test@example.com", "WORDS=one two three four five six", "FOO=hunter2!",
    ],
)  # fmt: skip
def test_what_it_may_not(content):
    assert not harmless.is_harmless(content.encode())


def test_any_bytes_can_be_judged():
    chance = random.Random(1)
    pieces = ["password", "TOKEN", "auth", "=", ": ", '"', "'", "\\", "\n", "<", ">", "{", V, "é", "\0", "://", "@",
              "-----BEGIN PRIVATE KEY-----", "-----", "Bearer ", "kind: Secret\ndata:\n a: ", "%", " "]  # fmt: skip
    for _ in range(1500):
        content = "".join(chance.choices(pieces, k=chance.randint(1, 12))).encode()[
            : chance.randint(1, 200)
        ]
        holds, known = learned(chance.choice([".env", "a.yml", "a"]), content)
        assert holds or not known
        harmless.is_harmless(content)
