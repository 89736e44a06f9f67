"""Finds the secrets that a file really holds: no placeholder, setting, label or public key."""

import base64
import binascii
import codecs
import enum
import functools
import re
import urllib.parse
from collections.abc import Iterator
from typing import Final, NamedTuple

from sandtrail.record.secrets import context, shapes, values, web_keys
from sandtrail.record.secrets.matching import byte_for_character, compiled

PRIVATE_KEY: Final = "private-key"

_CREDENTIAL_NAME: Final = (
    r"(?i)(?:^|/)(?:\.env(?:rc|[._-][^/]*)?|[^/]*\.env|[._]netrc|\.(?:npmrc|pypirc|s3cfg|my\.cnf)"
    r"|\.?pgpass(?:\.conf)?|id_(?:rsa|dsa|ecdsa|ed25519)|[^/]*\.(?:key|pem|tfvars)"
    r"|(?:[^/]*[._-])?(?:token|secrets?|password|credentials?|creds|api[_-]?key|key|pat)"
    r"(?:\.(?:txt|json|ya?ml|toml|ini))?|\.?secrets/[^/.]+)$"
)
_SETTINGS_NAME: Final = (
    r"(?i)(?:\.(?:json|ya?ml|toml|ini|cfg|cnf|conf|config|xml|properties)|rc|/config|kubeconfig)$"
)
_TRANSLATIONS: Final = (
    r"(?i)/(?:i18n|l10n|locales?|lang(?:uages?)?|translations?|messages|values[\w-]*)/"
    r"|(?:/|messages_|\.)(?!db|ci|my)[a-z]{2}(?:[_-][a-z]{2})?\.(?:json|ya?ml|properties)$"
)
_KEY_STORE: Final = r"(?i)/(?![^/]*(?:trust|cacerts|debug))[^/]*\.(?:p12|pfx|jks|keystore|kdbx)$"

# In lower case: the end of a key that may name a secret, and what assigns to it.
_CANDIDATE: Final = (
    r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|credentials?|key(?:_base|-data)?|auth(?:orization)?"
    r"""|_pat|(?:password|secret|token|key)_[a-z0-9]+)\\?["']?[ \t]*[:=>]"""
)
_KEY_BEFORE: Final = r"[\w.-]{1,80}(?=\\?[\"']?[ \t]*[:=>]\Z)"
_ASSIGNED: Final = (
    r"""[>=]?[ \t]*+(?:(?:Bearer|Basic|[Tt]oken) )?(?:"((?:[^"\\\n]|\\.){0,4096})"|'([^'\n]*+)'"""
    r"""|\\"([^"\\\n]*+)\\"|([^\r\n]{0,4096}+))"""
)
_PASSWORD_KEY: Final = r"(?:pass(?:word|wd|phrase)|(?:^|_|require|store|key)pass|(?:^|_)pwd)$"
_SECRET_KEY: Final = (
    r"(?:secret|token|credentials?|authorization|(?:^|_)auth|(?:github|gh|gitlab|devops)_pat|secret_key_base|client_key_data"
    r"|(?:api|access|secret|private|auth|account|master|encryption|signing|subscription|license"
    r"|app|admin|service|preshared)_?key)$"
)
_PUBLIC_KEY_NAME: Final = (
    r"public|publishable|(?:^|_)(?:page|next|continuation|sync|csrf|xsrf|cursor|existing|site"
    r"|cache|sort|primary|partition|idempotency|gpg|anon|pull|tls)_|_(?:id|name|file|path|dir|url"
    r"|uri|ttl|mode|type|header|prefix|length|size|env|var|ref|arn|hash|expiry|endpoint|field)$"
)
_CODE: Final = r"[\w.$]+(?:[(\[].*|(?:\.|->|::)[A-Za-z_]+\d?[,;]?)|[&*!$@:][a-z_]+|[{\[(|>].*[^\w]"
_ELSEWHERE: Final = (  # formats with no `key = value`: a clue, the key to give it, the pattern
    ("://", "url_password", context.URL_PASSWORD),
    ("://", "url_token", context.URL_TOKEN + r"(?![\w.-]*sentry)"),
    ("sig=", "url_token", context.SIGNED_URL),
    ("signature=", "url_token", context.SIGNED_URL),
    ("machine ", "password", context.NETRC),
    ("default login", "password", context.NETRC),
    ("requirepass", "password", r"(?m)^requirepass +\"?([^\s\"]+)"),
    (":", "password", context.PGPASS),
    (":", "password_hash", context.PASSWORD_HASH),
    ("value", "password", context.XML_PAIR),
    ("value", "password", context.NAME_AND_VALUE),
    (": ", "secret", context.BLOCK_SCALAR),
    ("putty-user-key", "secret", r"Private-Lines: \d+\s+([\w+/=\s]+?)\s+Private-MAC"),
)
# Python's patterns are slow, so RE2 first looks for the least that each of them needs.
_NEEDED: Final = {
    context.URL_PASSWORD: r"://[^\s/:@]*:[^\s@]+@",
    context.PGPASS: r":(?:\d{4,5}|\*):[a-z_*]",
    context.PASSWORD_HASH: r":(?:\$\w+\$|\{s?sha\})",
    context.XML_PAIR: r"""(?:key|name)=["'][\w.:-]*(?:pass|pwd|secret|token|key)""",
    context.NAME_AND_VALUE: r"""name"?: *["']?[\w.-]*(?:pass|pwd|secret|token|key)\S*\s+"?value""",
    context.BLOCK_SCALAR: r"(?:pass|password|passwd|pwd|secret|token|key): +[|>]",
    _ELSEWHERE[1][2]: r"://[\w.~-]{16,}@",
}


class Place(enum.Enum):
    """What a file's name says about its words."""

    CREDENTIALS = enum.auto()  # a phrase under any secret-looking key is a secret
    SETTINGS = enum.auto()  # only under a password's key
    OTHER = enum.auto()  # code, prose and translations: words are words


class Secret(NamedTuple):
    key: str
    value: str
    start: int
    end: int


def place_of(path: str) -> Place:
    if re.search(_TRANSLATIONS, path):
        return Place.OTHER
    if re.search(_CREDENTIAL_NAME, path):
        return Place.CREDENTIALS
    return Place.SETTINGS if re.search(_SETTINGS_NAME, path) else Place.OTHER


def is_key_store(path: str, content: bytes) -> bool:
    return len(content) >= 64 and b"\0" in content and re.search(_KEY_STORE, path) is not None


def text_of(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    return content.decode("utf-8-sig", "replace")


def secrets_in(text: str, place: Place) -> Iterator[Secret]:
    """A value may come twice; the first has the better key."""
    data = byte_for_character(text)
    found = _candidates(text, data, place)
    return (secret for secret in found if not web_keys.is_public(data, secret.start, secret.end))


def _candidates(text: str, data: bytes, place: Place) -> Iterator[Secret]:
    lower = data.lower()
    for start, end, kind in (tokens := shapes.whole_tokens_in(data)):
        if kind == PRIVATE_KEY and (body := _body_of_a_key(text[start:end])):
            yield Secret(PRIVATE_KEY, body, start, end)
    for secret in _assigned(text, lower, place):
        yield secret
        yield from _inside_base64(secret)
    for clue, key, pattern in _ELSEWHERE:
        needed = _NEEDED.get(pattern)
        if compiled(needed).search(lower) if needed else clue.encode() in lower:
            for start, end, _ in context.matches(key, pattern, text, 0, len(text)):
                value = text[start:end].strip('"')
                if pattern == context.PGPASS:
                    value = re.sub(r"\\(.)", r"\1", value)
                elif key == "url_password":
                    value = urllib.parse.unquote(value)
                is_sure = pattern in (context.PGPASS, context.NETRC)
                if _is_secret(key, value, Place.CREDENTIALS if is_sure else place):
                    yield Secret(key, value, start, end)
    for start, end, kind in tokens + context.in_kubernetes_secrets(text):
        value = text[start:end]
        if kind not in (PRIVATE_KEY, "aws-key-id") and not values.is_no_secret(value):
            is_public = re.search(
                r"(?i)public|anon", text[max(0, start - 60) : start].split("\n")[-1]
            )
            if not is_public and (kind != "password" or not values.reads_as_words(value)):
                yield Secret(kind, value, start, end)
    is_bare = place is Place.CREDENTIALS and re.fullmatch(r"\s*([^\s=:\"{\[#]+=?=?)\s*", text)
    if (
        is_bare
        and not values.is_no_secret(is_bare[1])
        and not re.fullmatch(r"[A-Z_]+=", is_bare[1])
    ):
        yield Secret("token", is_bare[1], *is_bare.span(1))


def _assigned(text: str, lower: bytes, place: Place) -> Iterator[Secret]:
    for candidate in compiled(_CANDIDATE).finditer(lower):
        at = candidate.end()
        if not (named := re.search(rf"(?<![\w.-]){_KEY_BEFORE}", text[max(0, at - 100) : at])):
            continue
        if not _name_of(named[0]):
            continue
        before = named.string[: named.start()].rpartition("\n")[2]
        if not (assigned := re.compile(_ASSIGNED).match(text, at)) or not assigned.lastindex:
            continue
        key, value = named[0], assigned[assigned.lastindex]
        if text[at - 1] == ">":
            if not before.endswith(("<", ":")):
                continue
            value = value.partition("<")[0].strip()
        elif assigned.lastindex == 4:
            value = _unquoted(value, before)
            if re.fullmatch(_CODE, value) and place is not Place.CREDENTIALS:
                continue
        start = text.find(value, at)
        if assigned.lastindex == 1:
            value = re.sub(r"""\\(["\\/])""", r"\1", value)
        if scheme := re.match(r"(?:Bearer|Basic|[Tt]oken) (?=\S+$)", value):
            value, start = value[scheme.end() :], start + scheme.end()
        if "PRIVATE KEY" not in value and _is_secret(key, value, place):
            yield Secret(key, value, start, start + len(value))


def _unquoted(rest: str, before: str) -> str:
    """A value at a line's start runs to the line's end. Elsewhere, signs end it."""
    if re.fullmatch(r"[\s#-]*(?:export |ENV |//\S+:)?", before) and not re.search(
        r";[\w ]+=", rest
    ):
        return re.split(r"\s+[#;]|\s+\\$|^#", rest, maxsplit=1)[0].strip().removesuffix(",")
    return (
        rest if rest.startswith(("${", "{{")) else re.split(r"[\s;&,\"'`<}]", rest, maxsplit=1)[0]
    )


@functools.lru_cache(1024)
def _name_of(key: str) -> str | None:
    """The key in snake case, if it may name a secret."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", key).lower()
    if re.search(_PUBLIC_KEY_NAME, name) or key in ("PWD", "OLDPWD"):
        return None
    may_be = re.search(f"{_PASSWORD_KEY}|{_SECRET_KEY}", name)
    return name if may_be or re.fullmatch(context.SECRET_CAPITALS, key) else None


def _is_secret(key: str, value: str, place: Place) -> bool:
    if values.is_no_secret(value):
        return False
    if not (name := _name_of(key)):
        return key == "password_hash"
    is_password = re.search(_PASSWORD_KEY, name) is not None
    is_named = is_password or re.search(_SECRET_KEY, name) is not None
    if place is Place.CREDENTIALS and is_password:
        return True
    if re.fullmatch(r"[\d.:_-]{1,15}[a-z]{0,2}|[\d.]+\.\d+|0x[0-9a-fA-F]{1,40}", value):
        return name.endswith("password") and place is Place.SETTINGS and len(value) >= 6
    is_one_token = value.isascii() and not re.search(r"[ \t]", value)
    if is_one_token and not values.reads_as_words(value):
        if place is Place.OTHER and not re.search(r"\d|^[\w+/=-]{16}", value):
            return False  # more likely an expression
        return len(value) >= (6 if is_password else values.MIN_STRONG_LENGTH)
    if place is Place.CREDENTIALS:
        return is_named and is_one_token and not (name.endswith("auth") and value.isalpha())
    if not is_password or re.search(r"(?i)pass|pwd|secret", value) or not value.isascii():
        return False
    if is_one_token and re.search(r"\d", value):
        return True
    is_a_flag = re.search(
        r"(?:^|_)(?:show|forgot|reset|confirm|change|use|ask|enter)_|^pass$", name
    )
    return place is Place.SETTINGS and value.islower() and not is_a_flag


def _body_of_a_key(block: str) -> str | None:
    lines = re.split(r"\s+", re.sub(r"\\+[nr]", "\n", block).split("-----")[2])
    body = [line for line in lines if re.fullmatch(r"[A-Za-z0-9+/=]+", line)]
    is_real = body and max(map(len, body)) >= 12 and not values.reads_as_words("\n".join(body))
    return "\n".join(body) if is_real and not re.search(r"xxxx{8}|XXXX{8}", body[0]) else None


def _inside_base64(secret: Secret) -> Iterator[Secret]:
    """Docker and npm keep `user:password` in base64."""
    if secret.key.lower().endswith(("auth", "authorization")):
        try:
            password = base64.b64decode(secret.value, validate=True).decode().partition(":")[2]
        except (binascii.Error, ValueError):
            return
        if password.isprintable() and not values.is_no_secret(password):
            yield secret._replace(value=password)
