import http.client
import json
import re
import ssl
import subprocess
import urllib.parse

import pytest

from sandtrail.home.layout import connect_to
from sandtrail.model.errors import SandtrailError
from sandtrail.protocol import control
from sandtrail.protocol.client import Link
from sandtrail.sdk.client import Client
from tests.support import assert_one_clear_line
from tests.system.dashboard.browser import running_dashboard

FOR_ALL = {"GET /api/v1/identity"}
FOR_OPERATORS = {f"POST /api/v1/{name}" for name in ("triage", "scan", "fingerprint")} | {
    "POST /execute",
    "POST /api/v1/sandboxes",
    "GET /api/v1/sandboxes/x/files",
    "PUT /api/v1/sandboxes/x/files",
}
FOR_OPERATORS |= {
    f"POST /api/v1/sandboxes/x/{verb}"
    for verb in ("run", "run_code", "sync", "snapshot", "pause", "resume", "stop", "expose")
}
FOR_OPERATORS |= {"GET /api/v1/sandboxes/x", "GET /api/v1/screenshot"}
FOR_OPERATORS |= {
    f"{method} /api/v1/sandboxes/x/{rest}"
    for method, rests in {
        "GET": "files/list files/stat files/watch processes processes/x processes/x/output lifetime contexts",
        "POST": "files/mkdir files/move processes processes/x/input processes/x/signal processes/x/kill "
        "processes/x/resize processes/x/wait contexts contexts/x/restart",
        "PUT": "lifetime",
        "DELETE": "files contexts/x",
    }.items()
    for rest in rests.split()
}
FOR_OPERATORS |= {"GET /api/v1/snapshots", "DELETE /api/v1/snapshots/x"}
FOR_OPERATORS |= {"POST /api/v1/hook", "POST /api/v1/holds"}
FOR_OPERATORS |= {"POST /api/v1/approvals/approve", "POST /api/v1/approvals/deny"}
FOR_OPERATORS |= {
    "POST /api/v1/triage/many",
    "POST /api/v1/exceptions",
    "DELETE /api/v1/exceptions/x",
}
FOR_REPORTERS = {"POST /v1/traces", "POST /api/v1/reports", "POST /api/v1/reports/x"}
FOR_HOSTS = {"POST /api/v1/deliveries"}
FOR_ADMINISTRATORS = {
    "GET /api/v1/originals",
    "POST /api/v1/prune",
    "POST /api/v1/reindex",
    "GET /api/v1/tokens",
    "POST /api/v1/tokens",
    "DELETE /api/v1/tokens/x",
    "POST /api/v1/daemon/stop",
}


def ask(url, route, token=None, headers=None, context=None):
    address = urllib.parse.urlsplit(url).netloc
    connection = (
        http.client.HTTPSConnection(address, context=context)
        if context
        else http.client.HTTPConnection(address)
    )
    connection.request(
        *route.split(), headers=headers or ({"Authorization": f"Bearer {token}"} if token else {})
    )
    answer = connection.getresponse()
    return answer.status, answer.read(), answer.headers


def url_of(serve):
    return re.search(r"https?://\S+", serve.stderr.readline().decode())[0]


def test_every_route_enforces_the_roles(alone):
    roles = ("viewer", "operator", "ingest", "metrics")
    tokens = {
        role: alone("token", "create", role, f"--role={role}").stdout.strip() for role in roles
    }
    with alone.start("serve", "--port=0") as serve:
        try:
            url = url_of(serve)
            paths = json.loads(ask(url, "GET /openapi.json", tokens["viewer"])[1])["paths"]
            routes = {
                f"{method.upper()} " + re.sub(r"{\w+}", "x", path)
                for path, methods in paths.items()
                for method in methods
            } - {"GET /healthz"}
            for token in (None, "wrong", " "):
                assert {ask(url, route, token)[0] for route in routes} == {401}
            let_in = {
                role: {route for route in routes if ask(url, route, token)[0] not in (401, 403)}
                for role, token in tokens.items()
            }
            assert let_in["metrics"] == {"GET /metrics"}
            assert let_in["ingest"] == FOR_ALL | FOR_HOSTS | FOR_REPORTERS
            assert let_in["operator"] == routes - FOR_ADMINISTRATORS - FOR_HOSTS
            assert let_in["viewer"] == let_in["operator"] - FOR_OPERATORS - FOR_REPORTERS
            alone("token", "revoke", "VIEWER")
            assert ask(url, "GET /api/v1/identity", tokens["viewer"])[0] == 401
        finally:
            serve.terminate()
    stored = b"".join(path.read_bytes() for path in alone.home.rglob("*") if path.is_file())
    assert not any(token.encode() in stored for token in tokens.values())


def test_a_proxys_token_speaks_for_the_user_in_its_header(alone):
    alone.home.mkdir()
    (alone.home / "config.toml").write_text('[roles]\n"Ada@example.com" = "operator"')
    proxy, viewer = (
        alone("token", "create", r, f"--role={r}").stdout.strip() for r in ("proxy", "viewer")
    )
    with alone.start("serve", "--port=0") as serve:
        try:
            url = url_of(serve)

            def identity(token, user):
                headers = {"Authorization": f"Bearer {token}"} | (
                    {"X-Forwarded-User": user} if user else {}
                )
                status, body, _ = ask(url, "GET /api/v1/identity", headers=headers)
                return json.loads(body).get("role", status)

            assert identity(proxy, "ada@example.com") == "operator"
            assert identity(viewer, "ada@example.com") == "viewer"
            assert identity("", "ada@example.com") == identity(proxy, None) == 401
            assert identity(proxy, "ada@example.com, eve") == 401 and identity(proxy, "eve") == 403
        finally:
            serve.terminate()


def test_who_acted_is_journaled(alone):
    token = alone("token", "create", "otto", "--role=operator").stdout.strip()
    assert_one_clear_line(alone("token", "create", "Otto"), 2, "revoke")
    assert_one_clear_line(alone("token", "create", "a/b"), 2, "letters")
    with pytest.raises(SandtrailError, match="needs a token"):
        Client(
            home=alone.home, token=""
        ).tokens()  # an empty token is not the owner's absence of one
    with alone.created() as name:
        sandbox = Client(home=alone.home, token=token).order(name, "pause")
        switch = connect_to(alone.home / "switches" / sandbox.id)
        with (
            Link(switch, control.Exec(argv=[b"true"])) as link,
            pytest.raises(SandtrailError, match="only measures"),
        ):
            link.receive()
        assert token not in alone("exec", name, "--", "echo", token).stderr
    assert list((alone.home / "switches").iterdir()) == []
    assert token not in json.dumps(alone.run("echo", token).account())
    alone("down")
    subprocess.run(["rm", "-r", alone.home / "database"], check=True)
    rows = alone.json_lines(
        "sql", "SELECT user, action, subject FROM actions WHERE role = 'operator'"
    )
    assert rows == [{"user": "otto", "action": "pause", "subject": sandbox.id}]


def test_any_address_but_loopback_needs_tls(alone, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    tls, trust = (
        [f"--tls-cert={certificate}", f"--tls-key={key}"],
        ssl.create_default_context(cafile=certificate),
    )
    alone = alone.with_env(SANDTRAIL_TOKEN="made-up")
    for command in ("serve", "dashboard"):
        assert_one_clear_line(alone(command, "--port=0", "--host=192.0.2.1"), 2, "--tls-cert")
        assert_one_clear_line(alone(command, "--port=0", f"--tls-cert={key}"), 2, "PEM")
    with alone.start("serve", "--port=0", *tls) as serve:
        try:
            remote = alone.but(home=tmp_path / "other").with_env(SANDTRAIL_URL=url_of(serve))
            assert_one_clear_line(remote("ls"), 2, "certificate")
            assert remote.with_env(SSL_CERT_FILE=str(certificate))("ls").returncode == 0
            with running_dashboard(alone, *tls) as (base, how):
                status, _, headers = ask(base, "GET /", context=trust)
                assert status == 200 and "default-src 'self'" in headers["Content-Security-Policy"]
                assert (
                    ask(base, "GET /", headers={"Origin": "https://other.test"}, context=trust)[0]
                    == 403
                )
                assert "SANDTRAIL_TOKEN" in how
                assert_one_clear_line(
                    alone("dashboard", f"--port={base.rpartition(':')[2]}"), 2, "another --port"
                )
        finally:
            serve.terminate()
