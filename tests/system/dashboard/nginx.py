"""Debian's nginx on loopback, with the configuration that the manual gives."""

import contextlib
import getpass
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from tests.support import require

MANUAL = Path(__file__).parents[3] / "docs/how-to/dashboard.md"
PASSWORD = "made-up"
_CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
    "-keyout key.pem -out fullchain.pem"
)


@contextlib.contextmanager
def running_nginx(folder, dashboard, token, users):
    program = shutil.which("nginx", path=Path(sys.executable).parent)
    require(program, "needs nginx, which scripts/setup --test unpacks")
    subprocess.run(_CERTIFICATE.split(), cwd=folder, check=True, capture_output=True)
    (folder / "users").write_text("".join(f"{user}:{{PLAIN}}{PASSWORD}\n" for user in users))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        server = re.search(r"(?s)```nginx\n(.*?)```", MANUAL.read_text())[1]
        for written, here in {
            "listen 443": f"listen {address}",
            "http://127.0.0.1:8501": dashboard,
            "/etc/nginx": str(folder),
            "PROXY_TOKEN": token,
        }.items():
            assert written in server
            server = server.replace(written, here)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        scratch = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        (folder / "nginx.conf").write_text(
            f"daemon off; user {getpass.getuser()}; pid nginx.pid; error_log nginx.log; events {{}}"
            f"http {{ access_log off; {scratch} {server} }}"
        )
        command = [program, "-p", folder, "-e", "nginx.log", "-c", "nginx.conf"]
        inherited = {"NGINX": f"{listener.fileno()};"}  # as when it upgrades itself
        with subprocess.Popen(command, env=inherited, pass_fds=[listener.fileno()]) as process:
            try:
                yield f"https://{address}"
            finally:
                process.terminate()
