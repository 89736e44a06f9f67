"""Where a rename's relative names started, if the rename moved that very folder.

The probes read a working directory, or a descriptor's path, as the syscall returns. After
`cd old; mv ../old ../new` it is already `new`.
"""

from posixpath import join, normpath

from sandtrail.model.events import is_within


def base_before(after: str, old: str, new: str, *, existed: bool, hint: str | None) -> str | None:
    """The earlier path of the folder that is now `after`, or None if nothing tells.

    `old` and `new` are absolute, or relative to that folder. `existed` says that there was a folder
    at `after` before. `hint` is where the process was last seen.
    """
    (old_ups, old_names), (new_ups, new_names) = _steps(old), _steps(new)
    if not (old_ups or new_ups):
        return after  # a folder cannot be moved, or moved to, by a name inside it
    if existed and not is_within(after, _at(after, new)):
        return after

    def fits(base: str) -> bool:
        source = _at(base, old)
        return is_within(base, source) and _at(base, new) + base[len(source) :] == after

    if hint and fits(hint):
        return hint
    parts = after.split("/")[1:]
    if old.startswith("/"):
        bases = [join(normpath(old), *parts[at:]) for at in range(len(parts) + 1)]
    elif (depth := old_ups - len(old_names)) >= 0:
        inside = parts[len(parts) - depth :]
        bases = [join("/", *parts[:at], *old_names, *inside) for at in range(len(parts))]
        if new.startswith("/") or new_ups > old_ups:  # so the old parent has left no trace
            target = "/".join(["", *parts[: len(parts) - depth]])
            return None if target.endswith("/".join(["", *new_names])) else after
    else:
        return after
    return next(filter(fits, bases), after)


def _at(base: str, name: str) -> str:
    return normpath(join(base, name))


def _steps(name: str) -> tuple[int, list[str]]:
    """How many folders it goes up, and the names by which it comes down."""
    parts = [part for part in normpath(name).split("/") if part]
    return parts.count(".."), [part for part in parts if part != ".."]
