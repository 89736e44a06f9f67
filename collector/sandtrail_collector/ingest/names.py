"""How rows name journals: a sandbox's by its id, a span journal by its file's name."""

import os
from pathlib import Path

from sandtrail.home.layout import Home
from sandtrail.record import journal


def journal_names(home: Home) -> set[str]:
    own, spans = (
        {name for name in os.listdir(folder) if name.endswith(journal.SUFFIX)}
        for folder in (home.journals, home.span_journals)
    )
    return {name.removesuffix(journal.SUFFIX) for name in own} | spans


def is_span_journal(name: str) -> bool:
    return name.endswith(journal.SUFFIX)


def path_of(home: Home, name: str) -> Path:
    return home.span_journals / name if is_span_journal(name) else home.journal_of(name)
