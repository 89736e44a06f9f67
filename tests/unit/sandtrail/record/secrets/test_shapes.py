import base64
import hashlib
import random
import string
import subprocess
import sys
import uuid

import pytest

from sandtrail.record.redaction import Redactor
from sandtrail.record.secrets import matching, shapes

redactor = Redactor(b"key")


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


HEX = "0123456789abcdef"


@pytest.mark.parametrize(
    ("token", "kind"),
    [
        ("dop_v1_" + made_up(64, HEX), "digitalocean-pat"),
        ("dapi" + made_up(32, HEX), "databricks-api-token"),
        ("gsk_" + made_up(52), "groq-api-key"),
        ("dckr_pat_" + made_up(27), "dockerhub-personal-access-token"),
        ("SG." + made_up(22) + "." + made_up(43), "sendgrid-api-token"),
        ("abc8Q~" + made_up(34), "azure-ad-client-secret"),
        ("ghp_" + made_up(36), "github-token"),  # not Betterleaks' name for it
        ("sk_live_" + made_up(24), "stripe-key"),
        ("AIza" + made_up(35), "google-key"),
    ],
)
def test_a_token_has_its_type(token, kind):
    mark = f"{kind}:{redactor.fingerprint(token)}"
    for text in (token, f"é {token} b", f"?a={token}", "filler\n" * 9000 + f'"{token}"'):
        assert redactor.name(text) == text.replace(token, f"[REDACTED:{mark}]")
        assert redactor.leaks_in(text.encode()) == [(mark, "plain")]


def test_a_token_between_a_urls_signs():
    token = "dop_v1_" + made_up(64, HEX)
    for text in (f"?a={token}&b=1", f"/{token}/b", f"a%20{token},", f"a\\n{token}\\n"):
        assert token not in redactor.name(text)


def test_a_vendors_name_gives_a_key_away_but_is_no_leak():
    text = f"heroku_key, {uuid.UUID(made_up(32, HEX))}"
    assert "REDACTED:heroku-api-key" in redactor.text(text)
    assert not redactor.leaks_in(text.encode())


def test_every_kept_pattern_compiles_and_makes_a_readable_mark():
    kept = shapes._shapes()
    assert len(kept) > 300
    for shape in kept:
        matching.compiled(shape.regex)
        assert redactor.marks(f"[REDACTED:{shape.kind}:{'0' * 12}]")


def test_hashes_ids_lock_files_and_paths_are_no_tokens():
    chance = random.Random(1)
    for name in ["sentry", "dropbox", "heroku", "path-key", "twilio", "vault", "okta"] * 40:
        digest = hashlib.sha512(chance.randbytes(8)).digest()
        in_base64 = base64.b64encode(digest).decode()
        for text in (
            f'"{name}": {{"integrity": "sha512-{in_base64}"}}',
            f"{name}: {digest.hex()[:32]}\n{name} = {digest.hex()[:40]} ",
            f"github.com/a/{name} v1.0.0 h1:{in_base64[:43]}=",
            f"/tmp/{name}/{uuid.UUID(bytes=digest[:16])}/lip_sync_model_weights_final",
            f"{name}/a.py,sha256=aBhf_{digest.hex()[:38]},12",
        ):
            assert redactor.text(text) == text


def test_random_data_is_no_leak():
    data = random.Random(1).randbytes(2_000_000)
    for encoded in (base64.encodebytes(data), base64.urlsafe_b64encode(data), data):
        assert redactor.leaks_in(encoded) == []


def test_a_short_run_loads_no_patterns():
    program = """import sys; from sandtrail.record.redaction import Redactor
r = Redactor(b"key"); r.learn({"HOME": "/home/agent"}); r.argv(["true"]); r.name("/usr/lib/x86_64-linux-gnu/libc.so.6")
sys.exit("re2" in sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)
