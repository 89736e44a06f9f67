"""In a long text, the slow patterns see only the lines around their words."""

import json
import random

from sandtrail.record import redaction
from sandtrail.record.secrets import context

PIECES = [
    "postgres://u:madeUp1@db/x", "https://madeUpToken0123456789@host/", "?key=madeUp0123456789abc",
    "&code=madeUp0123456789abc", "?X-Amz-Signature=madeUp0123456789abc", "?auth=madeUp0123456789abc",
    "Bearer madeUp0123", "MY_KEY=madeUp", "DB_PASSWD: madeUp", "machine h login me\n password madeUp",
    "Authorization: Basic bWFkZVVw", "x-api-key: madeUp", "Cookie: a=madeUp", "--auth-key madeUp",
    "--pass madeUp", 'password="made\nup\non\nfive\nlines"', '"accessKey": "madeUp"', "  db_pwd: madeUp",
    "aws_session_token madeUp", "mysql -u me -pmadeUp", "sshpass -p madeUp", "redis-cli -a madeUp",
    "curl -u me:madeUp", "privatekey=madeUp", "credentials=madeUp", "pa\u017f\u017fword=madeUp", "apiKey=madeUp",
    "docker login -p madeUp", "mariadb -pmadeUp", "?sig=madeUp0123456789abc", "private-token: madeUp",
]  # fmt: skip


def test_it_finds_what_a_whole_scan_finds(monkeypatch):
    chance, redactor = random.Random(1), redaction.Redactor(b"key")
    for piece in PIECES:
        for _ in range(3):
            filler = ["é plain", "", "x = 1", "it's"] * 3
            lines = [
                *chance.sample(filler, 8),
                piece,
                *chance.sample(filler, 8),
                chance.choice(PIECES),
            ]
            text = chance.choice(["\n", "\r\n"]).join(lines)
            monkeypatch.setattr(context, "_LONG_CHARS", 10**9)
            whole = redactor.text(text)
            monkeypatch.setattr(context, "_LONG_CHARS", 0)
            assert redactor.text(text) == whole
        assert "REDACTED" in redactor.text(f"a\nb\nc\n{piece}\nd"), piece


def test_json_that_is_cut_does_not_hide_a_secret_behind_its_escapes():
    result = json.dumps({"stdout": "first\npassword: madeUpValue\n" + "x\n" * 20_000})
    kept = redaction.Redactor(b"key").head(result, 1000)
    assert "password: [REDACTED" in kept and "madeUp" not in kept
