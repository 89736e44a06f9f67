"""Runs inside a sandbox: seeded file operations on a few tangled names.

Usage: random_operations.py FOLDER SEED COUNT. It prints what each one reached, by the kernel's word.
"""

import errno
import json
import os
import random
import sys

NAMES = ["a", "b", "c", "d, e", "é"]
top, chance = sys.argv[1], random.Random(int(sys.argv[2]))
told, folders = [], []


def some_name():
    steps = chance.choices(
        [*NAMES, ".", ".."], [4] * 5 + [1, 1], k=chance.choice([0, 0, 0, 1, 1, 2])
    )
    return "/".join([*[top] * (chance.random() < 0.3), *steps, chance.choice(NAMES)])


def real(name, folder, follow):
    start = os.readlink("/proc/self/cwd" if folder is None else f"/proc/self/fd/{folder}")
    whole = os.path.join(start, name)
    if follow:
        return os.path.realpath(whole)
    return os.path.join(os.path.realpath(os.path.dirname(whole)), os.path.basename(whole))


def attempt(kind, act, path, **more):
    try:
        result = act()
    except OSError as error:
        told.append({"kind": kind, "error": errno.errorcode[error.errno]})
        return None
    told.append({"kind": kind, "path": path, **more})
    return result


def open_one(name, at):
    flags = chance.choice([os.O_RDONLY, os.O_WRONLY | os.O_CREAT, os.O_RDWR | os.O_TRUNC])
    flags |= chance.choice([0, 0, os.O_NOFOLLOW, os.O_EXCL * bool(flags & os.O_CREAT)])
    path = real(name, at, not flags & (os.O_NOFOLLOW | os.O_EXCL))
    is_new = not os.path.lexists(path)
    fd = attempt("file.open", lambda: os.open(name, flags, dir_fd=at), path, created=is_new)
    if fd is not None:
        folders.append(fd) if os.path.isdir(path) else os.close(fd)


def step():
    # The truth is read from /proc, which has no path for a folder that is gone.
    for fd in [fd for fd in folders if not os.path.isdir(os.readlink(f"/proc/self/fd/{fd}"))]:
        folders.remove(fd)
        os.close(fd)
    if not os.path.isdir(os.readlink("/proc/self/cwd")):
        os.chdir(top)
    name, other = some_name(), some_name()
    at, other_at = (chance.choice([None, None, *folders[-2:]]) for _ in range(2))
    own, others = real(name, at, False), real(other, other_at, False)
    both = {"src_dir_fd": at, "dst_dir_fd": other_at}
    match chance.choice("oooommmuurRRsslctd"):
        case "o":
            open_one(name, at)
        case "m":
            attempt("file.mkdir", lambda: os.mkdir(name, dir_fd=at), own)
        case "u":
            attempt("file.delete", lambda: os.unlink(name, dir_fd=at), own)
        case "r":
            attempt("file.delete", lambda: os.rmdir(name, dir_fd=at), own)
        case "R":
            attempt("file.rename", lambda: os.rename(name, other, **both), own, target=others)
        case "s":
            attempt("file.symlink", lambda: os.symlink(other, name, dir_fd=at), own, target=other)
        case "l":
            link = {"follow_symlinks": False, **both}
            attempt("file.link", lambda: os.link(name, other, **link), others, target=own)
        case "c":
            attempt("file.chmod", lambda: os.chmod(name, 0o750, dir_fd=at), real(name, at, True))
        case "t":
            attempt("file.truncate", lambda: os.truncate(name, 0), real(name, None, True))
        case "d" if os.path.isdir(name) and real(name, None, True).startswith(top):
            os.chdir(name)


os.makedirs(top)
os.chdir(top)
os.mkdir(f"{top}/begin")
for _ in range(int(sys.argv[3])):
    step()
print(json.dumps(told))
