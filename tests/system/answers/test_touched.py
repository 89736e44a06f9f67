"""`no` is a promise: `touched` knows a file by all of its names."""

import os
import random
import shutil
import subprocess

import pytest

from sandtrail import Client
from tests.support import new_name, new_trace
from tests.system.guard.trees import on_the_host

SEEDS = int(os.environ.get("SANDTRAIL_TEST_SEEDS", "3"))
NAMES = ["a", "b", "d/a", "d/b", "e/a", "sub/a", "/data/a", "/data/b", "hard", "soft", "to-d/a"]
OPERATIONS = [
    "cat {0}", "echo x >> {0}", "rm {0}", "mv {0} {1}", "ln {0} {1}", "cp {0} {1}", "chmod 600 {0}",
    "touch -c {0}", "sed -i s/^/y/ {0}", "ln -s $PWD/a {0}", "mv d gone && mv e d && mv gone e", "(cd d && cat a)",
]  # fmt: skip


def test_other_names(each_backend):
    work = each_backend.workspace
    shutil.copy("/usr/bin/dash", work / "interpreter")
    on_the_host(
        each_backend,
        """mkdir sub old new; echo 1 | tee sub/g sub/h original removed old/f new/f stamp input idle; ln original hard
        ln removed removed-link; ln -s sub/h to-h; printf '#!/workspace/interpreter\\n' > s; chmod +x s""",
    )
    swap = "import ctypes; ctypes.CDLL(None).renameat2(-100, b'old', -100, b'new', 2)"
    script = f'rm /data/g removed-link; cat /data/h hard; ./s; touch -c stamp; python3 -Sc "{swap}"'
    options = [
        f"--backend={each_backend.backend}",
        f"--mount={work}/sub:/data",
        "--name",
        name := new_name(),
    ]
    with (
        (work / "input").open() as stdin,
        each_backend.start("run", *options, "--", "sh", "-c", script, stdin=stdin) as process,
    ):
        process.communicate()
    client = Client(home=each_backend.home)
    named = [
        "sub/g",
        f"{work}/sub/g",
        "/data/g",
        "sub",
        "to-h",
        "original",
        "removed",
        "interpreter",
        "stamp",
        "input",
    ]
    assert {path: client.touched(name, path).answer for path in named} == dict.fromkeys(
        named, "yes"
    )
    # Where the swap fails, nothing has moved.
    assert client.touched(name, "new/f").answer == (
        "yes" if each_backend.backend == "bubblewrap" else "no"
    )
    assert [
        client.touched(name, subject).answer for subject in ("idle", "absent", "example.com")
    ] == ["no"] * 3


def test_a_descriptor_of_an_earlier_call(each_backend):
    on_the_host(each_backend, "echo 1 | tee log config closed idle")
    name, (trace, parent) = new_name(), new_trace()
    each_backend("create", f"--backend={each_backend.backend}", "--name", name)
    each_backend("exec", name, "--", "cat", "closed")
    server = "(exec 3>>log 4<config; : >/tmp/up; read line </tmp/p; echo $line >&3; : >/tmp/done) >&- 2>&- &"
    each_backend(
        "exec",
        name,
        "--",
        "sh",
        "-c",
        f"mkfifo /tmp/p; {server} until [ -e /tmp/up ]; do sleep .05; done",
    )
    script = "echo new >/tmp/p; until [ -e /tmp/done ]; do sleep .05; done"
    each_backend("exec", name, "--traceparent", parent(1), "--", "sh", "-c", script)
    each_backend("stop", name)
    answers = [
        Client(home=each_backend.home).touched(trace, path).answer
        for path in ("log", "config", "closed", "idle")
    ]
    assert answers[0] != "no" and answers[1:] == ["unknown", "no", "no"]


def test_a_gap_clouds_only_what_it_could_hide(sandtrail):
    on_the_host(sandtrail, "echo 1 > data; cp /usr/bin/true program")
    run = sandtrail.shell("cat $(printf '\\377')", status=1)
    assert [run.touched(subject) for subject in ("data", "example.com", "192.0.2.1")] == [
        "unknown",
        "no",
        "no",
    ]
    unrecorded = sandtrail.shell("true", "--record=none")
    assert [
        unrecorded.touched(subject) for subject in ("data", "https://a.test", "localhost:80")
    ] == ["unknown", "no", "unknown"]
    in_memory = sandtrail.shell("cp /usr/bin/true /tmp/t; /tmp/t")  # it could be a script
    assert [in_memory.touched(subject) for subject in ("data", "program")] == ["no", "unknown"]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_it_never_says_no_of_a_path_that_the_workload_or_the_diff_names(each_backend, seed):
    chance, work = random.Random(seed), each_backend.workspace
    on_the_host(
        each_backend,
        "mkdir d e sub; echo 1 | tee a b d/a d/b e/a sub/a sub/b idle; ln b hard; ln -s a soft; ln -s d to-d",
    )
    steps = [(chance.choice(OPERATIONS), chance.sample(NAMES, 2)) for _ in range(14)]
    script = "".join(
        f"{operation.format(*paths)} >/dev/null 2>&1 && echo {n}; "
        for n, (operation, paths) in enumerate(steps)
    )
    run = each_backend.shell(f"{script}true", f"--mount={work}/sub:/data")
    worked = [steps[int(n)] for n in run.stdout.split()]
    named = {
        path
        for operation, paths in worked
        if "touch" not in operation
        for path in paths[: operation.count("{")]
    }
    patch = each_backend("diff", run.name).stdout.encode()
    listed = subprocess.run(
        ["git", "apply", "--numstat", "--allow-empty"],
        input=patch,
        capture_output=True,
        check=True,
        cwd="/",
    )
    named |= {line.split("\t")[2] for line in listed.stdout.decode().splitlines()}
    named |= {path.replace("/data/", "sub/") for path in named}
    client = Client(home=each_backend.home)
    assert (
        named
        and [path for path in sorted(named) if client.touched(run.name, path).answer == "no"] == []
    ), script
    assert client.touched(run.name, "idle").answer == "no"
