"""Runs in the sandbox: random file operations, by a seed. It pauses now and then for the host.

It keeps out of the host's own files. In a shared text it edits only the second half, and it
gives such a file no second name and no other mode.
"""

import contextlib
import mmap
import os
import random
import shutil
import sys

seed, steps = map(int, sys.argv[1:])
dice = random.Random(seed)
NAMES = ["a", "b", "c", "d", "e f", "é"]


def everything():
    found = []
    for folder, folders, files in os.walk("."):
        folders[:] = sorted(name for name in folders if not name.startswith("mine"))
        found += [f"{folder}/{name}" for name in folders + sorted(files) if "mine" not in name]
    return found


def is_file(path):
    return os.path.isfile(path) and not os.path.islink(path)


def is_shared(path):
    with open(path, "rb") as file:
        return file.read(6) == b"shared"


def some(test=lambda path: True):
    return dice.choice([path for path in everything() if test(path)])


def own_file():
    return some(lambda path: is_file(path) and not is_shared(path))


def anywhere():
    folders = [path for path in everything() if os.path.isdir(path) and not os.path.islink(path)]
    return f"{dice.choice(['.', *folders])}/{dice.choice(NAMES)}"


def free_or_own():
    path = anywhere()
    if os.path.islink(path) or (is_file(path) and is_shared(path)):
        raise OSError
    return path


def write():
    with open(free_or_own(), dice.choice(["wb", "ab"])) as file:
        file.write(dice.randbytes(dice.choice([0, 5, 5, 3000, 1_200_000])))


def overwrite_a_part():
    with open(own_file(), "r+b") as file:
        file.write(dice.randbytes(3))


def write_through_a_mapping():
    with open(own_file(), "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0] ^= 1


def edit_a_shared_text():
    path = some(lambda path: is_file(path) and is_shared(path))
    with open(path) as file:
        lines = file.readlines()
    lines[dice.randrange(22, 40)] = f"sandbox {dice.random()}\n"
    draft = dice.choice([path, f"{path}.draft"])
    with open(draft, "w") as file:
        file.writelines(lines)
    os.replace(draft, path)


def remove():
    path = some()
    shutil.rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else os.unlink(path)


def change_a_mode():
    path = some(lambda path: not os.path.islink(path) and not (is_file(path) and is_shared(path)))
    os.chmod(path, dice.choice([0o700, 0o750, 0o755, 0o777] + [0o600, 0o664] * is_file(path)))


def wait_for_the_host():
    print(flush=True)
    sys.stdin.readline()


OPERATIONS = [
    write, write, overwrite_a_part, write_through_a_mapping, remove, change_a_mode,
    edit_a_shared_text, edit_a_shared_text, wait_for_the_host,
    lambda: os.rename(some(), anywhere()),
    lambda: os.rename(some(), anywhere()),
    lambda: os.mkdir(anywhere()),
    lambda: os.symlink(dice.choice(NAMES), anywhere()),
    lambda: os.link(own_file(), anywhere()),
    lambda: os.truncate(own_file(), dice.choice([0, 2, 10_000])),
    lambda: os.utime(own_file(), (5, dice.randrange(10**9))),
]  # fmt: skip

for _ in range(steps):
    with contextlib.suppress(OSError, IndexError, ValueError):
        dice.choice(OPERATIONS)()
