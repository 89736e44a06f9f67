import subprocess

from tests.support import CHECKOUT, require

DEPLOY = CHECKOUT / "deploy"


def cluster_tool(name):
    path = CHECKOUT / ".tools/cluster/bin" / name
    require(path.exists(), f"needs {name}: run scripts/fetch-cluster-tools, with micromamba")
    return path


def run(*command, stdin="", **options):
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=60, **options
    )


def make_certificate(folder, names):
    """Self-signed, as docs/how-to/deploy.md makes it."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", "/CN=sandtrail"]
    files = ["-keyout", key, "-out", certificate]
    run(*request, "-addext", f"subjectAltName={names}", *files, check=True)
    return certificate, key
