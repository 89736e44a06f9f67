"""A repository's branches, index and logs go back together or not at all, and its objects stay
while anything might need them."""

import os
import re
import subprocess
import tempfile
from collections import defaultdict
from typing import Final

from sandtrail.changes.host_tree import Place
from sandtrail.changes.restore.draft_tree import DraftTree, Node
from sandtrail.model.changes import Version

_GIT_DIR: Final = re.compile(rb"(?:.*?/)??[^/]*\.(?:git|bare)(?=/|$)")
_NOT_A_REF: Final = rb"(?!(?:.*/)?(?:refs|logs)/)(?:.*/)?"  # a branch can have any name
_OBJECTS: Final = re.compile(_NOT_A_REF + rb"objects(?:/.*)?")
_SETTINGS: Final = re.compile(
    _NOT_A_REF + rb"(?:config(?:\.worktree)?|description|(?:hooks|info)(?:/.*)?)"
)
_GIT_TIMEOUT_SECONDS: Final = 60


def git_dir_of(tree: DraftTree, place: Place) -> Place | None:
    root = Place(place.root, b"")
    if tree.found(root.child(b"HEAD")) and tree.found(root.child(b"objects")):
        return root
    found = _GIT_DIR.match(place.path)
    return Place(place.root, found[0]) if found else None


def is_the_same_index(
    tree: DraftTree, place: Place, node: Node | None, version: Version | None
) -> bool:
    """Whether two git indexes differ only in times, which every `git status` rewrites."""
    if place.name != b"index" or not (version and (git_dir := git_dir_of(tree, place))):
        return False
    one, other = (_entries(git_dir, tree.read(each)) for each in (node, Node(version)))
    return one is not None and one == other


def _entries(git_dir: Place, index: bytes | None) -> bytes | None:
    if index is None:
        return None
    with tempfile.NamedTemporaryFile() as copy:
        copy.write(index)
        copy.flush()
        settings = [f"--git-dir={git_dir}", "--work-tree=/", "-c", "core.fsmonitor=false"]
        env = {"GIT_INDEX_FILE": copy.name, "GIT_ALLOW_PROTOCOL": "none"}
        try:
            return subprocess.check_output(
                ["git", *settings, "ls-files", "-z", "-v", "--stage"],
                env=env | {"PATH": os.defpath + ":/usr/local/bin"},
                cwd="/",
                stderr=subprocess.DEVNULL,
                timeout=_GIT_TIMEOUT_SECONDS,
            )
        except (OSError, subprocess.SubprocessError):
            return None


def keep_repositories_sound(tree: DraftTree, since_ns: dict[Place, int]) -> None:
    """`since_ns` has each place that was rewound, with the time of its first change."""
    members: dict[Place, list[Place]] = defaultdict(list)
    for place in since_ns:
        if git_dir := git_dir_of(tree, place):
            members[git_dir].append(place)
    for git_dir, places in members.items():
        _leave_refs_that_were_packed(tree, git_dir, places, since_ns)
        objects = {place for place in places if _is(_OBJECTS, git_dir, place)}
        settings = {place for place in places if _is(_SETTINGS, git_dir, place)} - objects
        head = git_dir.child(b"HEAD")
        is_new = bool(tree.found(head)) and not tree.at(head)
        first_ns = min(since_ns[place] for place in places)
        has_moved_on = _has_later_work(tree, git_dir, since_ns, first_ns)
        stuck = [p for p in places if p in tree.left and (is_new or p not in objects | settings)]
        if stuck or (is_new and has_moved_on):
            for place in places:
                does_no_harm = not tree.found(place) if place in objects else place in settings
                if tree.changes(place) and (is_new or not does_no_harm):
                    tree.leave(place, "its repository has moved on; --force takes that back too")
        elif has_moved_on:
            for place in objects:
                if tree.found(place) and not tree.at(place):
                    tree.keep(place, "later work in the repository may need it")


def _is(kind: re.Pattern[bytes], git_dir: Place, place: Place) -> bool:
    return kind.fullmatch(place.path[len(git_dir.path) :]) is not None


def _leave_refs_that_were_packed(
    tree: DraftTree, git_dir: Place, places: list[Place], rewound: dict[Place, int]
) -> None:
    packed = git_dir.child(b"packed-refs")
    if packed in rewound or not (found := tree.found(packed)):
        return
    for place in places:
        is_gone = not (tree.found(place) or tree.at(place))
        if is_gone and found.modified_ns >= rewound[place] and hides_a_packed_ref(tree, place):
            tree.leave(place, "git has packed it since; delete that branch or tag with git")


def _has_later_work(
    tree: DraftTree, git_dir: Place, rewound: dict[Place, int], since_ns: int
) -> bool:
    return any(
        place not in rewound
        and (found := tree.found(place))
        and found.has_content
        and found.modified_ns >= since_ns
        and not _is(_SETTINGS, git_dir, place)
        for place, _ in tree.host.walk(git_dir, skips=lambda folder: _is(_OBJECTS, git_dir, folder))
    )


def hides_a_packed_ref(tree: DraftTree, place: Place) -> bool:
    """Whether it is a loose ref over a packed one: the file is new, but the ref is not."""
    if not (git_dir := git_dir_of(tree, place)) or b"refs/" not in place.path:
        return False
    name = place.path[len(git_dir.path) :].lstrip(b"/")
    return b" %s\n" % name in (tree.read(tree.at(git_dir.child(b"packed-refs"))) or b"")
