"""A large file into a sandbox and out again through the daemon, and what that costs in memory.

Usage: python -m benchmarks.transfer [MEGABYTES]
"""

import contextlib
import hashlib
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator

import httpx
import psutil

from benchmarks.measuring import SANDTRAIL, new_home, recorder_of
from sandtrail import Sandbox
from tests.support import runsc_under_test

MEGABYTES = int(sys.argv[1]) if sys.argv[1:] else 5000
MOST_GROWTH = 100 * 10**6
Chunks = Iterator[bytes]


@contextlib.contextmanager
def growth_of(**processes: psutil.Process) -> Iterator[dict[str, int]]:
    """The most that each one's resident memory rose by."""
    before = {name: process.memory_info().rss for name, process in processes.items()}
    growth, done = dict.fromkeys(processes, 0), threading.Event()

    def sample() -> None:
        while not done.wait(0.02):
            for name, process in processes.items():
                growth[name] = max(growth[name], process.memory_info().rss - before[name])

    (sampler := threading.Thread(target=sample)).start()
    try:
        yield growth
    finally:
        done.set()
        sampler.join()


def there_and_back(write: Callable[[Chunks], object], read: Callable[[], Chunks]) -> str:
    sent, received, block = hashlib.sha256(), hashlib.sha256(), os.urandom(10**6 - 8)

    def chunks() -> Chunks:
        for number in range(MEGABYTES):
            sent.update(chunk := number.to_bytes(8) + block)
            yield chunk

    started = time.perf_counter()
    write(chunks())
    written = time.perf_counter()
    for chunk in read():
        received.update(chunk)
    if sent.digest() != received.digest():
        sys.exit("the file came back different")
    return f"in {written - started:.0f} s, out {time.perf_counter() - written:.0f} s, the same hash"


def over_rest(box: Sandbox, api: httpx.Client) -> str:
    route = f"/api/v1/sandboxes/{box.id}/files?path=large"

    def read() -> Chunks:
        with api.stream("GET", route) as answer:
            yield from answer.raise_for_status().iter_raw()

    return there_and_back(lambda chunks: api.put(route, content=chunks).raise_for_status(), read)


def over_the_sdk(box: Sandbox, _: httpx.Client) -> str:
    files = box.files
    return there_and_back(
        lambda chunks: files.write_stream("large", chunks), lambda: files.read_stream("large")
    )


os.environ.setdefault("SANDTRAIL_RUNSC", runsc_under_test())
os.environ["SANDTRAIL_TOKEN"] = "made-up"
with new_home() as (home, _):
    serve = subprocess.Popen([*SANDTRAIL, "serve", "--port=0"], stderr=subprocess.PIPE, text=True)
    url = re.findall(r"http://\S+", serve.stderr.readline())[0]
    headers = {"Authorization": "Bearer made-up"}
    api = httpx.Client(base_url=url, headers=headers, timeout=None, trust_env=False)
    for way, transfer in {"REST": over_rest, "Sandbox(url=)": over_the_sdk}.items():
        with Sandbox(url=url) as box:
            box.run("true")
            api.get("/api/v1/sandboxes").raise_for_status()  # so that the database is open
            recorder = recorder_of(box, home)
            with growth_of(daemon=psutil.Process(serve.pid), recorder=recorder) as growth:
                outcome = transfer(box, api)
        grown = ", ".join(f"the {name} grew by {n / 10**6:.0f} MB" for name, n in growth.items())
        print(f"{MEGABYTES:,} MB by {way}: {outcome}; {grown}")
        if max(growth.values()) > MOST_GROWTH:
            sys.exit("that is over the target of 100 MB")
