"""Keeps a small home of the installed version, with its answers, for later versions to open.

Usage, as root: unshare --mount python -m tests.system.compatibility.make_home NAME [PROGRAM]
Its keys and tokens protect nothing.
"""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.support import Sandtrail, new_trace, otlp_json, runsc_under_test, tool_span

HOMES = Path(__file__).with_name("homes")
POLICY = "version = 1\n[limits]\npids = 50\n[files]\nhidden = ['private']\n"
JOB = "cat .env; echo new > notes; rm old; echo planted > ~/.bashrc"
QUESTIONS = [
    ["ls"], ["show", "kept"], ["events", "kept"], ["findings", "--all"], ["diff", "kept"],
    ["search", "notes"], ["verify", "kept"], ["token", "ls"],
    ["sql", "SELECT user, action, detail FROM actions WHERE subject != '' AND action != 'read diff' ORDER BY time_ns"],
]  # fmt: skip


def main(name, program=Sandtrail.program[0]):
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/srv"], check=True)
    (project := Path("/srv/project")).mkdir()
    for file in (".env", "notes", "old", "private"):
        (project / file).write_text(f"the first {file}\n")
    Path("/srv/policy.toml").write_text(POLICY)
    variables = {"SANDTRAIL_RUNSC": runsc_under_test()}
    sandtrail = Sandtrail(Path("/srv/home"), project, variables, program=(program,))
    trace_id, parent = new_trace()
    options = ["--name=kept", "--policy=/srv/policy.toml", f"--traceparent={parent(1)}"]
    sandtrail("run", *options, "--", "sh", "-c", JOB)
    sandtrail("import", "-", stdin=otlp_json(tool_span(trace_id, 1, "tidy the notes")))
    sandtrail("suppress", sandtrail.json_lines("findings")[0]["id"], "--reason=expected")
    token = sandtrail("token", "create", "reader").stdout.strip()
    sandtrail("export", "kept", "-o", "/srv/kept.bundle")
    answers = [(words, sandtrail.json_lines(*words)) for words in [*QUESTIONS, ["show", trace_id]]]
    Path("/srv/answers.json").write_text(json.dumps({"token": token, "answers": answers}))
    sandtrail("down")
    with tarfile.open(HOMES / f"{name}.tar.xz", "w:xz") as archive:
        left_out = ("cache", "daemon.log", "recorder.log")
        archive.add("/srv", ".", filter=lambda m: None if Path(m.name).name in left_out else m)


if __name__ == "__main__":
    main(*sys.argv[1:])
