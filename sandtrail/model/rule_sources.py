"""Where a sandbox's rules came from, so that its recorder can read them again."""

import msgspec


class RuleSource(msgspec.Struct, frozen=True):
    """A rule file or folder. A rule set's rules end with its sources' rules, in their order."""

    path: str
    rules: int = 0  # how many it gave
    stamp: str = ""  # of its files as they were read; empty if it had none
    may_be_empty: bool = False  # the home's folder, which nobody has named
    is_the_systems: bool = False
    distrusted: tuple[str, ...] = ()  # folders that the sandbox, or one before it, could write
