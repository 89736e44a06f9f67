import itertools

import pytest

from sandtrail.model.events import INTAKE_PORT, VIA_GATEWAY
from sandtrail.summary import noise
from sandtrail.summary.effects import effects_of
from tests.unit.sandtrail.summary.builders import event, net, read, write


@pytest.mark.parametrize(
    "path",
    ["/home/agent/.ssh/config", "/w/.env", "/w/.env.local", "/w/secrets.yaml", "/etc/shadow",
     "/proc/7/environ", "/w/tls.key", "/w/a\nb/tls.key", "/w/node_modules/x/.npmrc"],
)  # fmt: skip
def test_a_credential_is_never_noise(path):
    assert noise.is_sensitive(path)
    assert not noise.is_noise(read(path, lent=True, routine=True))


@pytest.mark.parametrize(
    "path",
    ["/w/.env.example", "/w/.envrc", "/w/secrets.py", "/usr/share/a.pem", "/etc/ssl/certs/a.pem",
     "/w/certifi/cacert.pem", "/w/etc/shadow"],
)  # fmt: skip
def test_lookalikes_are_no_credentials(path):
    assert not noise.is_sensitive(path)


def test_system_reads():
    system = ["/usr/lib/x.so", "/dev/urandom", "/etc/passwd", "/w/site-packages/a.py"]
    own = ["/w/usr/a", "/dev/shm/a", "/etc/passwd.bak", "/etc/crontab"]
    assert [path for path in system + own if noise.is_noise(read(path))] == system


@pytest.mark.parametrize(
    ("failure", "is_refused"),
    [
        (write("/usr/lib/x.so", error="EROFS"), True),
        (read("/w/a", error="EACCES"), True),
        (read("/w/.ssh/id_rsa", error="ENOENT"), True),
        (read("/w/a", error="ENOENT"), False),
        (write("/w/.ssh/id_rsa", error="ENOENT"), False),
        (read("/proc/1/status", error="EACCES"), False),
        (write("/usr/lib/__pycache__/a.pyc", error="EROFS"), False),
        (write("/w/a", error="EACCES", routine=True), False),
    ],
)
def test_which_file_failures_are_refusals(failure, is_refused):
    assert noise.FILE_REFUSED.holds(failure) == is_refused


@pytest.mark.parametrize("lent", [None, True])
def test_what_a_summary_names_is_not_noise(lent):
    actions = [("file.open", "read"), ("file.open", "write"), ("file.delete", None)]
    named = 0
    for (kind, access), path, error in itertools.product(
        actions, ["/opt/a", "/usr/lib/a", "/v/bin/a"], [None, "ENOENT", "EACCES"]
    ):
        effects = effects_of([one := event(kind, path, access=access, error=error, lent=lent)])
        if effects.read or effects.changed or effects.deleted or effects.refused:
            named += 1
            assert not noise.is_noise(one), one
        else:
            assert noise.is_noise(one), one
    assert named > 10


def test_the_intake_port_is_noise_only_inside_the_sandbox():
    assert noise.is_noise(net("connect", "127.0.0.1", INTAKE_PORT))
    assert not noise.is_noise(net("connect", "127.0.0.1", INTAKE_PORT, operation=VIA_GATEWAY))
