"""Knows the keys that are made to be published in a web page, though they have a secret's shape."""

import base64
import binascii
import re
from typing import Final

_AROUND_BYTES: Final = 512
# Google's secret keys have the same shape as these, so only their place tells them apart.
_FOR_GOOGLES_PAGES: Final = (
    rb"(?:google\.com/maps/embed/|maps\.googleapis\.com/maps/api/(?:js|staticmap))[^\s\"'`]*key=\Z"
    rb"|(?:FIREBASE_API_KEY|googleMapsApiKey)[\\\"' ]*[:=][\\\"'` ]*\Z"
)
_AS_API_KEY: Final = rb"\bapiKey[\\\"' ]*:[\\\"'`\s]*\Z"
_OF_FIREBASE: Final = rb"\b(?:authDomain|messagingSenderId|storageBucket)\b"


def is_public(data: bytes, start: int, end: int) -> bool:
    """Whether that token is Firebase's, Google Maps', Mapbox's, Stripe's or Supabase's web key."""
    token = data[start:end]
    if token.startswith(b"AIza"):
        return _is_for_a_page(
            data[max(0, start - _AROUND_BYTES) : start], data[end : end + _AROUND_BYTES]
        )
    if token.startswith(b"eyJ"):
        return _is_anonymous(token)
    return bool(re.fullmatch(rb"(?:pk\.eyJ|pk_live_|pk_test_|sb_publishable_)[\w.-]+", token))


def _is_for_a_page(before: bytes, after: bytes) -> bool:
    if re.search(_FOR_GOOGLES_PAGES, before):
        return True
    same_object = re.split(rb"[{}]", before)[-1] + b" " + re.split(rb"[{}]", after)[0]
    return bool(re.search(_AS_API_KEY, before) and re.search(_OF_FIREBASE, same_object))


def _is_anonymous(token: bytes) -> bool:
    if not (jwt := re.fullmatch(rb"[\w-]+\.([\w-]+)\.[\w-]*", token)):
        return False
    try:
        claims = base64.urlsafe_b64decode(jwt[1] + b"==")
    except binascii.Error:
        return False
    return re.search(rb'"role": ?"anon"', claims) is not None
