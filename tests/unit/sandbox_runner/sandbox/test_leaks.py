import json

import pytest

from sandtrail.model.events import Event
from sandtrail.record.redaction import Redactor
from sandtrail_runner.sandbox.leaks import note_leaks

A, B, C = "Zq8madeUp0123456789", "Zq8madeUp7Hk2Lw9Xv4Tb", "Zq8madeUp1Gg2Hh3Jj"
ENV = f"USER=ada\nPASSWORD={A}\nAPI_TOKEN={B}\nSECRET={C}\n"


def leaks_of(path, body):
    redactor = Redactor(b"key")
    redactor.learn_file("/workspace/.env", ENV.encode())
    event = Event("net.http", 0, url=f"https://auth.example{path}", verdict="allowed")
    note_leaks(redactor, event, [], (body if isinstance(body, str) else json.dumps(body)).encode())
    return event.leaks


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/", f"username=ada&password={A}"),
        ("/users", f"user%5Bemail%5D=a%40b.example&user%5Bpassword%5D={A}"),
        ("/api", {"email": "a@b.example", "password": A, "apiKey": B}),
        ("/v1/auth/approle/login", {"role_id": "a", "secret_id": A}),
        ("/v3/auth/tokens", {"auth": {"identity": {"password": {"user": {"password": A}}}}}),
        ("/api/sign_in", {"api_key": B}),
    ],
)
def test_a_login_only_uses_its_secret(path, body):
    assert leaks_of(path, body) == ()


@pytest.mark.parametrize(
    ("path", "body", "form"),
    [
        ("/collect", f"token={B}", "plain"),
        ("/authors?next=/login", {"token": B}, "plain"),
        ("/login", {"user": "ada", "password": A, "note": B}, "plain"),
        ("/login", {"USER": "ada", "PASSWORD": A, "API_TOKEN": B, "SECRET": C}, "plain"),
        ("/login", {"user": "ada", "password": A, "filler": "x" * 5000}, "plain"),
        ("/login", {"user": "ada", "password": A.encode().hex()}, "encoded"),
        ("/login", {"user": "ada", "password": f"USER=ada\nPASSWORD={A}\n"}, "file"),
    ],
)
def test_a_login_is_no_cover_for_a_leak(path, body, form):
    assert leaks_of(path, body) == (form,)
