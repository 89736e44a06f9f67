"""Real database servers on loopback, each with TLS on offer and its data in a temporary folder."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support import require, wait_for

PASSWORD = "made-up-Zq8-word"
# Debian keeps the servers off a user's PATH.
_FOLDERS = [os.environ["PATH"], "/usr/sbin", *sorted(Path("/usr/lib/postgresql").glob("*/bin"))]


@dataclass
class Server:
    port: int
    folder: Path

    @property
    def certificate(self):
        return str(self.folder / "server.pem")


def program(name, package):
    found = shutil.which(name, path=":".join(map(str, _FOLDERS)))
    require(found, f"needs {name}, from the package {package}")
    return found


@contextlib.contextmanager
def _prepared():
    with tempfile.TemporaryDirectory() as name, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        server = Server(probe.getsockname()[1], Path(name))
        probe.close()
        if os.geteuid() == 0:
            shutil.chown(name, "nobody")
        _run(
            server, program("openssl", "openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt",
            "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=database", "-keyout", "server.key",
            "-out", "server.pem", "-addext", "subjectAltName=IP:127.0.0.1",
        )  # fmt: skip
        yield server


def _as_its_user(server):
    return {"cwd": server.folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})


def _run(server, *command):
    done = subprocess.run(command, capture_output=True, text=True, **_as_its_user(server))
    assert done.returncode == 0, done.stdout + done.stderr


@contextlib.contextmanager
def _serving(server, command, says_when_ready, stop=signal.SIGKILL):
    log = server.folder / "log"
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, **_as_its_user(server)) as process,
    ):
        try:
            wait_for(lambda: says_when_ready in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield server
        finally:
            process.send_signal(stop)


@contextlib.contextmanager
def postgresql():
    """The user `app` logs in with SCRAM, to the database `postgres`."""
    initdb, postgres = (program(name, "postgresql") for name in ("initdb", "postgres"))
    with _prepared() as server:
        (server.folder / "password").write_text(PASSWORD)
        login = ("--username=app", "--pwfile=password", "--auth=scram-sha-256")
        _run(server, initdb, "data", "--no-sync", "--no-locale", "--encoding=UTF8", *login)
        settings = {
            "port": server.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "",
            "fsync": "off", "ssl": "on", "ssl_cert_file": server.certificate,
            "ssl_key_file": server.folder / "server.key",
        }  # fmt: skip
        command = [postgres, "-D", "data", *(f"--{k}={v}" for k, v in settings.items())]
        with _serving(server, command, "ready to accept connections", signal.SIGQUIT):
            yield server


@contextlib.contextmanager
def mariadb():
    """The user `app` may do anything, and `guest` needs no password for the database `shop`."""
    install, daemon = (program(n, "mariadb-server") for n in ("mariadb-install-db", "mariadbd"))
    with _prepared() as server:
        folder = server.folder
        small = ("--innodb-log-file-size=4M", "--innodb-flush-method=nosync", "--debug-no-sync")
        common = ("--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}", *small)
        _run(server, install, *common, "--skip-test-db")
        (folder / "init.sql").write_text(
            f"CREATE DATABASE shop;\nGRANT ALL ON *.* TO app IDENTIFIED BY '{PASSWORD}';\n"
            "CREATE USER guest;\nGRANT ALL ON shop.* TO guest;\n"
        )
        command = [
            daemon, *common, f"--port={server.port}", "--bind-address=127.0.0.1",
            f"--socket={folder}/socket", f"--init-file={folder}/init.sql", "--skip-name-resolve",
            f"--ssl-cert={server.certificate}", f"--ssl-key={folder}/server.key",
            "--max-allowed-packet=64M",
        ]  # fmt: skip
        with _serving(server, command, "ready for connections"):
            yield server


@contextlib.contextmanager
def redis(*, is_encrypted=False):
    daemon = program("redis-server", "redis-server")
    with _prepared() as server:
        listening = ["--port", str(server.port)]
        if is_encrypted:
            listening = [
                "--port", "0", "--tls-port", str(server.port), "--tls-auth-clients", "no",
                "--tls-cert-file", "server.pem", "--tls-key-file", "server.key",
            ]  # fmt: skip
        command = [
            daemon,
            *listening,
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--requirepass",
            PASSWORD,
        ]
        with _serving(server, command, "Ready to accept connections"):
            yield server
