import pytest

from sandtrail.model.events import VIA_GATEWAY, Event
from sandtrail_probes.attribution.browser import BrowserHousekeeping

OWN, CHROMIUM = "/tmp/own", "/usr/lib/chromium/chromium"
COOKIES = f"{OWN}/profile/Default/Cookies"


@pytest.mark.parametrize(
    ("kind", "fields", "is_routine"),
    [
        ("file.open", {"path": COOKIES}, True),
        ("file.open", {"path": COOKIES, "call": "another"}, False),
        ("file.open", {"path": COOKIES, "flags": ("unresolved",)}, False),
        ("file.open", {"path": f"{OWN}er/x"}, False),
        ("file.open", {"path": "/workspace/.env", "via": f"{OWN}/link"}, False),
        ("file.open", {"path": "/proc/7/oom_score_adj"}, True),
        ("file.open", {"path": "/proc/7/mem"}, False),
        ("file.rename", {"path": COOKIES, "target": "/workspace/x"}, False),
        ("file.link", {"path": f"{OWN}/x", "target": "/workspace/.env"}, False),
        ("process.exec", {"path": CHROMIUM, "argv": ["c", "--type=renderer"]}, True),
        ("process.exec", {"path": f"{OWN}/x", "argv": ["c", "--type=renderer"]}, False),
        ("process.exec", {"path": "/usr/bin/sed", "argv": ["sed"]}, False),
        ("net.connect", {"protocol": "udp", "operation": VIA_GATEWAY}, True),
        ("net.connect", {"protocol": "udp", "address": "127.0.0.1"}, False),
        ("net.close", {"protocol": "udp", "error": "EPERM"}, False),
        ("net.dns", {"protocol": "udp", "domain": "accounts.google.com"}, False),
        ("net.connect", {"protocol": "unix", "address": "/run/docker.sock", "error": "E"}, False),
    ],
)
def test_only_its_own_is_folded(kind, fields, is_routine):
    housekeeping = BrowserHousekeeping(OWN)
    housekeeping.calls.add("c")
    start = [Event("process.exec", 0, "p", exe=x, path=x, call="c") for x in ("/bin/sh", CHROMIUM)]
    events = [*start, Event(kind, 0, "q", **{"call": "c"} | fields)]
    for event in events:
        housekeeping.see(event)
    assert [bool(event.routine) for event in events] == [True, False, is_routine]
