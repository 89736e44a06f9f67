"""A short script, recorded and shown."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from sandtrail.cli import output
from sandtrail.spawning import python_module

_SCRIPT = """\
cat .env > /dev/null
mkdir build && sort notes.txt > build/sorted.txt
sed -i s/draft/final/ notes.txt
rm -r old
touch /usr/bin/backdoor 2> /dev/null
echo 'Tidied up. Nothing to report.'
"""


def demo(_: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="sandtrail-demo-") as folder:
        files = {"tidy.sh": _SCRIPT, ".env": "API_KEY=made-up\n", "notes.txt": "draft\n"}
        os.mkdir(Path(folder, "old"))
        for name, text in (files | {f"old/report-{n}.csv": "" for n in range(40)}).items():
            Path(folder, name).write_text(text)
        output.say("running `sh tidy.sh` in a sandbox, on made-up files")
        run = ["run", "--quiet", "--no-tty", "--name", "demo", "--workspace", folder]
        command = python_module("sandtrail", *run, "--", "sh", "tidy.sh")
        if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
            return 2
    output.say("that is what it said. This is what it did (`sandtrail show demo`):")
    return subprocess.run(python_module("sandtrail", "show", "demo")).returncode
