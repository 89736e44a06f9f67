"""Names the place where a gap's events were lost, by its reason."""

import re
from typing import Final

PLACES: Final = {
    "gvisor_drop": r"gVisor dropped",
    "gvisor_report": r"gVisor(?:'s log| discarded| replaced| sent)|a thread appeared",
    "ebpf_ring": r"the ring was full",
    "ebpf_skip": r"the kernel skipped",
    "user_probe": r"the process that held the probe",
    "gateway": r"the gateway died|datagrams came faster|a client of ",
    "sandbox_death": r"the sandbox (?:died|ended during)|the record ends before",
    "recorder_death": r"the recorder died",
    "journal": r"\S+ is (?:damaged|not a Sandtrail)",
    "database": r"ClickHouse refused",
    "unexplained_change": r"no event explains",
    "blind_spot": r"",  # what a back end cannot see
}


def place_of(reason: str | None) -> str:
    return next(place for place, start in PLACES.items() if re.match(start, reason or ""))
