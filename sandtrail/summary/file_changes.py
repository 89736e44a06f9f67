"""Follows file events to their net result."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

from sandtrail.model.account import Effects, Rename
from sandtrail.model.events import Event
from sandtrail.summary import noise


@dataclass(slots=True)
class _File:
    """A file or folder, which keeps this identity when it is renamed."""

    origin: str | None  # its path before the first event; None if an event made it
    is_folder: bool = False
    written: bool = False
    moved: bool = False
    same_as: "_File | None" = None  # for a hard link
    children: dict[str, "_File"] = field(default_factory=dict)
    deleted: set[str] | None = None  # names that it had


class FileChanges:
    """Replays one sandbox's file events on a tree of names, to find their net result."""

    def __init__(self, *, keeps_results: bool = True) -> None:
        self._keeps_results = keeps_results  # without them, it only knows original names
        self._root = _File("", is_folder=True)
        self._last_folder = ("", self._root)  # always the parent of what was last taken or put
        self._deleted: dict[str, bool] = {}  # original path -> whether it was a folder
        self._temporary: set[str] = set()
        self._lent: set[str] = set()  # names that were written in lent caches

    def original_name(self, path: str, *, through_links: bool = True) -> str | None:
        """What the file was called before the first event, or None if an event made it."""
        folder, name = self._locate(path if path[:1] == "/" else _rooted(path))
        if (file := folder.children.get(name)) is None:
            return _origin_of(folder, name)
        return ((through_links and file.same_as) or file).origin

    def add(self, event: Event) -> None:
        """Take a successful event that is not a read."""
        if not event.path or noise.is_device_or_pipe(event.path):
            return
        path = event.path if event.path[0] == "/" else _rooted(event.path)
        if self._keeps_results and noise.IN_A_LENT_CACHE.holds(event):
            self._lent.add(path)
        if event.kind == "file.delete" and not self._keeps_results:
            folder, name = self._locate(path)
            folder.children.pop(name, None)
        elif event.kind == "file.delete":
            self._note_removal(self._take(path, event), path)
            folder, name = self._locate(path)
            folder.deleted = folder.deleted or set()
            folder.deleted.add(name)
        elif event.kind == "file.rename":
            self._rename(event, path, _rooted(event.target or ""))
        elif event.kind == "file.link":
            existing = self._at(_rooted(event.target or ""))
            self._put(path, _File(None, same_as=existing.same_as or existing))
        elif event.created or event.kind in ("file.mkdir", "file.symlink"):
            self._put(path, _File(None, event.kind == "file.mkdir"))
        elif event.kind == "file.open" or not self._is_deleted(path):
            file = self._at(path)
            file.written = (file.same_as or file).written = True
            file.is_folder |= bool(event.directory)

    def summarise(self, effects: Effects) -> None:
        deleted, created, changed = dict(self._deleted), [], []
        for path, file in self._walk():
            shown = path + "/" * file.is_folder
            if file.origin is None and deleted.get(path) == file.is_folder:
                del deleted[path]  # replaced, as editors and `sed -i` do
                changed += [] if file.is_folder else [shown]
            elif file.origin is None:
                created.append(shown)
            else:
                if file.moved and file.origin != path:
                    effects.renamed.append(Rename(file.origin + "/" * file.is_folder, shown))
                changed += [shown] if file.written else []
        for paths, shown_paths in ((created, effects.created), (changed, effects.changed)):
            effects.caches += sorted(filter(self._is_cache, paths))
            shown_paths += sorted(path for path in paths if not self._is_cache(path))
        effects.deleted += sorted(path + "/" * is_folder for path, is_folder in deleted.items())
        effects.temporary += sorted(self._temporary)
        effects.renamed.sort(key=lambda rename: rename.old)

    def _is_deleted(self, path: str) -> bool:
        """A deleted file can still be changed through a descriptor, as pytest's output is."""
        folder, name = self._locate(path)
        return name in (folder.deleted or ()) and name not in folder.children

    def _is_cache(self, path: str) -> bool:
        """A file that was renamed into place has only its folder among the lent names."""
        names = (path.rstrip("/"), path.rstrip("/").rpartition("/")[0])
        return noise.is_cache(path) or any(name in self._lent for name in names)

    def _rename(self, event: Event, old: str, new: str) -> None:
        if old == new:
            return
        file = self._take(old, event)
        if event.operation == "exchange":
            other = self._take(new, None)
            other.moved = True
            self._put(old, other)
        elif not event.created:
            self._note_removal(self._take(new, event), None)
        file.moved = True
        self._put(new, file)

    def _note_removal(self, file: _File, path: str | None) -> None:
        if not self._keeps_results:
            return
        if file.origin is not None:
            self._deleted[file.origin] = file.is_folder
        elif path:
            self._temporary.add(path + "/" * file.is_folder)

    def _at(self, path: str) -> _File:
        return self._child(*self._locate(path)) if path else self._root

    def _locate(self, path: str) -> tuple[_File, str]:
        """A path's folder and name. The last folder is remembered, since events come in runs."""
        above, _, name = path.rpartition("/")
        if above != self._last_folder[0]:
            self._last_folder = (above, reduce(self._child, above.split("/")[1:], self._root))
        return self._last_folder[1], name

    @staticmethod
    def _child(folder: _File, name: str) -> _File:
        folder.is_folder = True
        if (file := folder.children.get(name)) is None:
            file = folder.children[name] = _File(_origin_of(folder, name))
        return file

    def _take(self, path: str, event: Event | None) -> _File:
        file = self._at(path)
        file.is_folder |= bool(event and event.directory)
        folder, name = self._locate(path)
        folder.children.pop(name, None)
        return file

    def _put(self, path: str, file: _File) -> None:
        parent, name = self._locate(path)
        parent.children[name], parent.is_folder = file, True

    def _walk(self) -> Iterator[tuple[str, _File]]:
        pending = [("", self._root)]
        while pending:
            path, folder = pending.pop()
            for name, file in folder.children.items():
                yield f"{path}/{name}", file
                pending.append((f"{path}/{name}", file))


def _origin_of(folder: _File, name: str) -> str | None:
    """What no event has mentioned is as old as its folder."""
    return None if folder.origin is None else f"{folder.origin}/{name}"


def _rooted(path: str) -> str:
    return path if path.startswith("/") else f"/(unresolved)/{path or '?'}"
