"""Two network namespaces with no route out: a host for Sandtrail, and its whole internet."""

import contextlib
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HOST = "203.0.113.1"
WEB, OTHER, RESOLVER = "203.0.113.10", "203.0.113.11", "203.0.113.53"
# Only this world's resolver knows them by these addresses, and only its CA vouches for them.
PROVIDERS = (
    "api.anthropic.com", "platform.claude.com", "api.openai.com", "chatgpt.com",
    "bedrock-runtime.eu-west-1.amazonaws.com", "bedrock.eu-west-1.amazonaws.com",
    "aiplatform.googleapis.com", "generativelanguage.googleapis.com",
)  # fmt: skip
NAMES = {
    **dict.fromkeys(["web.test", "files.web.test", "neighbour.test", "model.test"], WEB),
    **dict.fromkeys(["other.test", "uncertified.test"], OTHER),
    "host.test": HOST,
    **dict.fromkeys(PROVIDERS, WEB),
}


@dataclass
class World:
    folder: Path
    host: int  # a process in each namespace
    internet: int

    @property
    def env(self):
        proxies = ["http_proxy", "https_proxy", "no_proxy", "all_proxy"]
        others = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"]
        cleared = dict.fromkeys([*proxies, *map(str.upper, proxies), *others], "")
        return cleared | {"SSL_CERT_FILE": str(self.folder / "ca.pem")}

    def on_the_host(self, *command):
        resolver = f'mount -n --bind {self.folder}/resolv.conf /etc/resolv.conf; exec "$@"'
        enter = ["nsenter", f"--net=/proc/{self.host}/ns/net", "unshare", "--mount"]
        return (*enter, "sh", "-ec", resolver, "sh", *command)

    def on_the_internet(self, *command):
        return ("nsenter", f"--net=/proc/{self.internet}/ns/net", *command)

    def seen(self, kind):
        """What the servers were asked."""
        lines = map(json.loads, (self.folder / "seen").read_text().splitlines())
        return [line for line in lines if line["kind"] == kind]

    def forget(self):
        (self.folder / "seen").write_text("")


@contextlib.contextmanager
def started(*command):
    """Once it has printed a line. It ends when its input closes."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline(), f"{command} did not start"
            yield process.pid
        finally:
            process.kill()


@contextlib.contextmanager
def make_world(folder):
    folder.chmod(0o755)
    (folder / "resolv.conf").write_text(f"nameserver {RESOLVER}\n")
    (folder / "www").mkdir()
    certified = ",".join(f"DNS:{name}" for name in NAMES if name != "uncertified.test")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    script = f"""
        {new} -subj /CN=test-ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
        {new} -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName={certified} -addext basicConstraints=CA:FALSE
    """
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
    holder = ("unshare", "--net", "sh", "-c", "ip link set lo up; echo; exec cat")
    with started(*holder) as host, started(*holder) as internet:
        world = World(folder, host, internet)
        world.forget()
        link = f"ip link add out type veth peer name in netns {internet}; ip link set out up"
        addresses = "; ".join(f"ip addr add {a}/24 dev in" for a in (WEB, OTHER, RESOLVER))
        for command in (
            world.on_the_host("sh", "-ec", f"{link}; ip addr add {HOST}/24 dev out"),
            world.on_the_internet("sh", "-ec", f"ip link set in up; {addresses}"),
        ):
            subprocess.run(command, check=True)
        servers = [
            sys.executable,
            Path(__file__).with_name("servers.py"),
            folder,
            json.dumps(NAMES),
        ]
        with started(*world.on_the_internet(*servers)):
            yield world
