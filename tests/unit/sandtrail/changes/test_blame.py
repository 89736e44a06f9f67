import hashlib
import itertools
import random

from sandtrail.changes.blame import Replay, history_of
from sandtrail.model.changes import Change, Located, Version


class Files:
    """Makes the changes that a recorder would, one epoch for each."""

    def __init__(self, **first):
        self.contents, self.changes, self._stamps = {}, [], itertools.count(1)
        self.now = {path: self.version(text) for path, text in first.items()}

    def version(self, text):
        self.contents[digest := hashlib.sha256(text.encode()).hexdigest()] = text.encode()
        return Version(0o100644, len(text), digest, inode=(n := next(self._stamps)), modified_ns=n)

    def put(self, call, path, version):
        change = Change(
            path=path, before=self.now.get(path), after=version, calls=[call], number=call << 32
        )
        self.changes.append(Located("/w", change))
        self.now[path] = version

    def write(self, call, path, text):
        self.put(call, path, self.version(text))

    def move(self, call, old, new):
        version = self.now[old]
        self.put(call, new, version)
        self.put(call, old, None)

    def blame(self, path):
        replay = Replay(lambda version: self.contents.get(version.digest))
        replay.follow(history_of(self.changes, "/w", path))
        return replay, [writer and writer.calls[0] for writer in replay.writers]


def test_each_line_has_the_call_that_wrote_it_last():
    chance = random.Random(3)
    for _ in range(40):
        lines = [(f"old {n}\n", None) for n in range(8)]
        files, path = Files(f="".join(text for text, _ in lines)), "f"
        for call in range(1, 15):
            if chance.random() < 0.2:
                files.move(call, path, path := chance.choice(sorted({"f", "g", "h"} - {path})))
                continue
            is_ours, at = call == 1 or chance.random() < 0.8, chance.randint(0, len(lines))
            new = [
                (f"{call}.{n}\n", call if is_ours else None) for n in range(chance.randint(0, 2))
            ]
            lines[at : at + chance.randint(0, 2)] = new
            text = "".join(text for text, _ in lines)
            files.write(call, path, text) if is_ours else files.now.update(
                {path: files.version(text)}
            )
        files.write(15, path, "".join(text for text, _ in lines) + "end")
        replay, writers = files.blame(path)
        assert writers == [*(call for _, call in lines), 15]
        assert b"".join(replay.lines).decode() == "".join(text for text, _ in lines) + "end"


def test_the_history_names_moves_deletions_and_edits_from_outside():
    files = Files(a="1\n")
    files.write(1, "a", "1\n2\n")
    files.move(2, "a", "b")
    files.now["b"] = files.version("mine\n1\n2\n")
    files.put(3, "b", None)
    files.write(4, "b", "new\n")
    steps = [
        (s.change and s.change.calls[0], s.action, s.added, s.removed)
        for s in files.blame("b")[0].steps
    ]
    assert steps == [
        (1, "changed", 1, 0), (2, "moved from a", 0, 0), (None, "changed", 1, 0), (3, "deleted", 0, 3),
        (4, "created", 1, 0),
    ]  # fmt: skip


def test_a_version_that_was_not_saved_blames_nobody():
    files = Files(f="1\n")
    files.write(1, "f", "1\n2\n")
    del files.contents[files.now["f"].digest]
    files.write(2, "f", "1\n2\n3\n")
    replay, writers = files.blame("f")
    assert writers == [None] * 3 and replay.has_blind_spot
