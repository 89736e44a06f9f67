import base64
import codecs
import gzip
import io
import json
import random
import re
import string
import subprocess
import tarfile
import textwrap
import zipfile
import zlib
from urllib.parse import quote, quote_plus, urlencode

import pytest

from sandtrail.record.redaction import Redactor
from sandtrail.record.secrets import unpacking

V = "Zq8madeUp0123456789"
ENV = f"DEBUG=1\nAPI_TOKEN={V}\nPORT=3000\n"
BODY = base64.encodebytes(random.Random(1).randbytes(1200)).decode()
KEY = f"-----BEGIN PRIVATE KEY-----\n{BODY}-----END PRIVATE KEY-----\n"


def having_read(content, name=".env"):
    redactor = Redactor(b"key")
    assert redactor.learn_file(f"/workspace/{name}", content.encode())
    return redactor


def forms(redactor, data):
    return {
        leak.form for leak in redactor.leaks_in(data.encode() if isinstance(data, str) else data)
    }


def b64(data):
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def wrapped(text, width, end="\n"):
    return end.join(text[at : at + width] for at in range(0, len(text), width))


ENCODINGS = {
    "base64": b64,
    "url-safe": lambda data: base64.urlsafe_b64encode(data).decode().rstrip("="),
    "64 columns": lambda data: wrapped(b64(data), 64, "\r\n"),
    "76 columns": lambda data: wrapped(b64(data), 76),
    "in JSON": lambda data: json.dumps(wrapped(b64(data), 76)).replace("/", "\\/"),
    "in a form": lambda data: quote_plus(wrapped(b64(data), 76)),
    "twice": lambda data: wrapped(b64(base64.encodebytes(data)), 76),
    "hex": lambda data: data.hex().upper(),
    "xxd -p": lambda data: wrapped(data.hex(), 60),
    "od": lambda data: wrapped(data.hex(" "), 48),
    "hex of base64": lambda data: wrapped(base64.encodebytes(data).hex(), 60),
    "base64 of hex": lambda data: b64(data.hex()),
    "base32": lambda data: wrapped(base64.b32encode(data).decode(), 76),
    "gzip": lambda data: wrapped(b64(gzip.compress(data)), 76),
    "zlib": lambda data: quote(b64(zlib.compress(data))),
    "reversed": lambda data: data.decode()[::-1],
    "rot13": lambda data: codecs.encode(data.decode(), "rot13"),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_value_is_known_in_an_encoding_at_any_offset(name):
    chance = random.Random(1)
    for length in (12, 19, 40, 150):
        value = "Z8" + "".join(
            chance.choices(string.ascii_letters + "0123456789+/~?>", k=length - 2)
        )
        redactor = Redactor(b"key")
        redactor.learn({"MY_TOKEN": value})
        mark = f"env.MY_TOKEN:{redactor.fingerprint(value)}"
        for offset in (*range(5), *range(40, 58, 2)):
            text = f"é before {ENCODINGS[name](('#' * offset + value + chr(10)).encode())} after"
            assert redactor.leaks_in(text.encode()) == [(mark, "encoded")], (length, offset)
            kept = redactor.text(text)
            assert re.fullmatch(rf"é before .*\[REDACTED:{mark}\].* after", kept, re.DOTALL)
            assert not redactor.leaks_in(kept.encode())


def test_all_of_an_encoded_file_goes_since_it_may_have_weak_secrets_too():
    content = "PIN=1234\n" * 20 + ENV + "PIN=1234\n" * 20
    redactor = having_read(content)
    kept = redactor.text(f"$ base64 .env\n{wrapped(b64(content), 76)}\n$ ls")
    assert kept == f"$ base64 .env\n[REDACTED:file.API_TOKEN:{redactor.fingerprint(V)}]\n$ ls"


@pytest.mark.parametrize("value", ['p@ss/w"0rd&<9\\n', "sésame ouvre 7x", "100%41+sure!"])
def test_a_clients_escapes_are_plain(value):
    redactor = Redactor(b"key")
    redactor.learn({"DB_PASSWORD": value})
    in_go = json.dumps(value).replace("&", "\\u0026").replace("<", "\\u003c")
    for written in (value, quote(value), quote_plus(value), json.dumps(json.dumps(value)), in_go):
        assert forms(redactor, f"a={written}&b") == {"plain"}
        assert redactor.marks(redactor.name(written)) == (
            f"env.DB_PASSWORD:{redactor.fingerprint(value)}",
        )


@pytest.mark.parametrize("options", [["-c"], ["-x"], ["-Ax", "-tx1z"]])
def test_a_dump_with_offsets(options):
    dump = subprocess.run(["od", *options], input=ENV, text=True, capture_output=True).stdout
    redactor = having_read(ENV)
    assert re.fullmatch(r"\[REDACTED:file.API_TOKEN:\w+\]\n[0-9a-f]+\n", redactor.text(dump))
    assert forms(redactor, dump) == {"encoded"}


def test_host_names_fold_case_and_split_at_dots():
    redactor = having_read(ENV)
    raw = V.encode()
    for label, form in (
        (V, "plain"),
        (raw.hex(), "encoded"),
        (base64.b32encode(raw).decode().rstrip("="), "encoded"),
        (b64(raw).rstrip("="), "encoded"),
    ):
        name = wrapped(label.lower(), 9, ".") + ".sink.test"
        assert forms(redactor, name) == {form}
        assert re.fullmatch(r"\[REDACTED:file.API_TOKEN:\w+\]\w?\.sink\.test", redactor.host(name))


def in_a_tar(content, mode):
    with tarfile.open(fileobj=(made := io.BytesIO()), mode=mode) as tar:
        member = tarfile.TarInfo(".env")
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))
    return made.getvalue()


def in_a_zip(content):
    with zipfile.ZipFile(made := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("other", "text" * 100)
        archive.writestr(".env", content)
    return made.getvalue()


def in_a_form(content):
    return b'--b\r\nContent-Disposition: form-data; name="f"\r\n\r\n' + content + b"\r\n--b--\r\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".env", ENV),
        (".env", ENV.replace("\n", "\r\n")),
        (".env", f"API_TOKEN={V}\n"),
        (".pgpass", f"db:5432:prod:app:{V}\n"),
        (".aws/credentials", f"[default]\naws_secret_access_key = {V}\n"),
        ("database.yml", f"production:\n  password: {V}\n  host: a\n"),
        ("config.json", json.dumps({"auths": {"a.test": {"auth": V}}})),
        ("credentials.json", json.dumps({"id": "a", "secret": V}, indent=2)),
        ("id_rsa", KEY),
    ],
)
def test_a_files_content(name, content):
    redactor, raw = having_read(content, name), content.encode()
    for sent in (
        raw,
        re.sub(rb"[\r\n]", b"", raw),  # curl -d @FILE
        json.dumps({"text": content}),
        urlencode({"text": content}),
        in_a_form(raw),
        in_a_form(gzip.compress(raw)),
        in_a_form(in_a_zip(raw)),
        in_a_tar(raw, "w"),
        in_a_tar(raw, "w:gz"),
    ):
        assert "file" in forms(redactor, sent), sent
    assert "encoded" in forms(redactor, base64.encodebytes(raw))


def test_a_line_a_bare_token_a_keys_body_and_a_key_store():
    assert forms(having_read(ENV), f"other\nAPI_TOKEN={V}\nother") == {"file"}
    assert forms(having_read(f"{V}\n", "token"), f"{V}\n") == {"file"}
    assert forms(having_read(KEY, "id_rsa"), BODY) == {"file"}
    assert BODY[:20] not in having_read(KEY, "id_rsa").text(textwrap.indent(BODY, "  "))
    redactor, store = Redactor(b"key"), b"0\x82\0" + random.Random(1).randbytes(2000)
    redactor.learn_file("/workspace/a.p12", store)
    assert forms(redactor, in_a_form(store)) == {"file"}
    assert forms(redactor, b64(store)) == {"encoded"}


FIELDS = {"client_id": "app", "client_secret": V}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".env", f"client_id=app\nclient_secret={V}\n"),
        (".env", f"client_secret={V}\n"),
        (".env", f"CLIENT_SECRET={V}\n"),
        ("secrets.yml", f"x-api-key: {V}\naccept: json\n"),
        ("credentials.json", json.dumps(FIELDS)),
        ("credentials.json", json.dumps(FIELDS, indent=4)),
        ("credentials.json", json.dumps({"web": FIELDS}, indent=2)),
        ("token", f"{V}\n"),
    ],
)
def test_ordinary_use_is_plain(name, content):
    redactor, claims = having_read(content, name), b64(json.dumps({"iss": V})).rstrip("=")
    for sent in (
        V,
        f"client_secret={V}",
        f"a=1&CLIENT_SECRET={V}&b=2",
        urlencode(FIELDS),
        urlencode(FIELDS | {"grant_type": "client_credentials"}),
        json.dumps(FIELDS),
        json.dumps({"grant_type": "a"} | FIELDS, indent=2),
        json.dumps(FIELDS | {"grant_type": "a"}, separators=(",", ":")),
        json.dumps({"Env": [f"CLIENT_SECRET={V}"]}),
        gzip.compress(json.dumps(FIELDS).encode()),
        in_a_form(V.encode()),
        f"GET / HTTP/1.1\r\nx-api-key: {V}\r\naccept: json\r\n\r\n",
        f"Authorization: Bearer {V}",
        f"Authorization: Basic {b64(f'me:{V}')}\r\nAccept: */*",
        f"Basic {b64(f'{V}:')}",
        f"*2\r\n$4\r\nAUTH\r\n$19\r\n{V}\r\n",
        f"p\0\0\0\x18{V}\0",
        f"AUTH PLAIN {b64(chr(0) + 'me' + chr(0) + V)}\r\n",
        f"{b64(V)}\r\n",
        f"Bearer eyJhbGciOiJIUzI1NiJ9.{claims}.c2lnbmF0dXJl",
    ):
        assert forms(redactor, sent) == {"plain"}, sent


def test_a_long_login_with_other_headers_after_it_is_plain():
    value = "Z8" + random.Random(1).randbytes(40).hex()
    sent = f"Authorization: Basic {b64(f'me:{value}')}\r\nAccept: */*\r\n"
    assert forms(having_read(f"API_TOKEN={value}"), sent) == {"plain"}


def test_a_login_is_no_cover_for_a_file():
    assert forms(having_read(ENV), f"Basic {b64('me:' + ENV)}") == {"encoded"}


def test_guesses_settings_and_supplied_keys_are_no_leaks():
    redactor, supplied = Redactor(b"key"), "sk-ant-" + V * 2
    settings = {"AUTH_MODE": "client_credentials", "TOKEN_TTL": "3600", "MY_KEY": "short", "DB_PASSWORD": "postgres",
                "AWS_ACCESS_KEY_ID": "madeUpId8Zq01x"}  # fmt: skip
    redactor.learn(settings)
    redactor.learn_secret("KEY", supplied, "supplied")
    for text in (*settings.values(), supplied, f"?page_token={V}&sig={V}", f"password={V}"):
        assert not forms(redactor, text) | forms(redactor, b64(text)), text
    assert redactor.name("/usr/lib/postgresql") == "/usr/lib/postgresql"


def test_values_that_a_parent_or_a_snapshot_hands_over():
    child = Redactor(b"key")
    assert child.name(V) == V
    child.known_values.update(having_read(ENV + KEY).known_values)
    assert forms(child, b64(V)) == {"encoded"} and forms(child, BODY) == {"file"}
    many = {random.Random(n).randbytes(12).hex(): "env.MANY" for n in range(100)}
    child.known_values.update(many)
    assert all(value not in child.name(value) for value in (V, *many))


def test_inflation_is_bounded():
    bomb = gzip.compress(bytes(4 * unpacking.MAX_INFLATED_BYTES))
    assert sum(map(len, unpacking.Inflater().archived(bomb * 3))) <= unpacking.MAX_INFLATED_BYTES


def test_damaged_data_is_read_without_an_error():
    chance, redactor = random.Random(1), having_read(ENV)
    raw = ENV.encode()
    samples = [
        in_a_zip(raw),
        in_a_tar(raw, "w:gz"),
        *(encode(raw).encode() for encode in ENCODINGS.values()),
    ]
    for _ in range(1500):
        data = bytearray(chance.choice(samples) + chance.choice(samples))
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(data) + 1)
            data[at : at + chance.randint(0, 9)] = chance.choice(
                [b"", b"%", b"\\", b"=", b"\xff", b"%2", b"\n"]
            )
        assert forms(redactor, bytes(data)) <= {"plain", "encoded", "file"}
        redactor.text(data.decode(errors="surrogateescape"))


def test_a_tests_key_is_no_leak_and_no_cover_for_another():
    redactor, other = Redactor(b"key"), KEY.replace(BODY[-30:-10], "A" * 20)
    redactor.learn_test_keys(KEY.encode())
    for sent in (KEY, KEY[:500], json.dumps(KEY), in_a_tar(KEY.encode(), "w")):
        assert not forms(redactor, sent), sent
    assert forms(redactor, KEY + other) == forms(redactor, other) == {"plain"}
    assert BODY[:20] not in redactor.text(KEY)
    redactor.learn_file("/workspace/id_rsa", KEY.encode())
    assert forms(redactor, KEY) == {"file"}


GOOGLES = "AIzaSy" + V + "Hk2Lw9Xv4TbRr5"
FIREBASE = f'{{apiKey:"{GOOGLES}",authDomain:"shop.example",projectId:"shop"}}'


def supabases(role):
    claims = b64(json.dumps({"iss": "supabase", "role": role})).rstrip("=")
    return f'createClient(u,"eyJhbGciOiJIUzI1NiJ9.{claims}.{V}")'


@pytest.mark.parametrize(
    "bundle",
    [
        f"initializeApp({FIREBASE})",
        json.dumps({"authDomain": "shop.example", "apiKey": GOOGLES}, indent=2),
        f's.src="https://maps.googleapis.com/maps/api/js?v=3&key={GOOGLES}"',
        supabases("anon"),
        f'mapboxgl.accessToken="pk.eyJ1IjoibWFkZXVwIn0{V * 2}.{V}abc"',
        'pem="-----BEGIN PRIVATE KEY-----\\n"+wrap(e)+"\\n-----END PRIVATE KEY-----"',
    ],
)
def test_a_web_pages_key_is_no_leak(bundle):
    redactor = Redactor(b"key")
    assert not redactor.learn_file("/workspace/src/config.js", bundle.encode())
    redactor.learn({"VITE_API_KEY": GOOGLES})
    assert not forms(redactor, bundle) | forms(redactor, gzip.compress(bundle.encode()))


@pytest.mark.parametrize(
    "secret",
    [
        f'new GoogleGenAI({{apiKey:"{GOOGLES[:-1]}x"}})',
        supabases("service_role"),
        f'{{apiKey:"sk-ant-{V * 2}",authDomain:"shop.example"}}',
    ],
)
def test_a_secret_key_beside_a_web_pages_is_a_leak(secret):
    assert forms(Redactor(b"key"), f"{FIREBASE};{secret};{FIREBASE}") == {"plain"}
