"""The daemon's own journal: the spans that reach it, its findings, and what users did."""

import contextlib
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Final

import msgspec

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError, describe
from sandtrail.record import journal
from sandtrail.record.journal import JournalWriter, Kind
from sandtrail.record.redaction import Redactor
from sandtrail.spans import otlp
from sandtrail.spans.hooks import Hook, span_on_the_host
from sandtrail.spans.privacy import Privacy
from sandtrail_collector.store.visibility import restricted_user

MAX_BODY_BYTES: Final = 64 * 1024 * 1024
_JOURNAL_SECONDS: Final = 3600
_MANY: Final = 4000  # rows, which load in a few hundredths of a second


class SpanInbox:
    """Appends to a span journal, which it replaces every hour. Spans are redacted first."""

    def __init__(
        self, home: Home, config: Config, load_soon: Callable[[], None] = lambda: None
    ) -> None:
        self._home, self._load_soon, self._unannounced = home, load_soon, 0
        redactor = Redactor(home.fingerprint_key(), config.redact)
        self._privacy = Privacy(redactor, config.store_prompts, keep_attributes=config.relay_spans)
        self._lock = threading.Lock()
        self._journal: JournalWriter | None = None
        self._next_journal = 0.0
        self.rejected_spans = 0
        self.refused_requests = Counter[int]()  # by status

    def receive(self, body: bytes, content_type: str, encoding: str) -> otlp.Answer:
        valid, rejected = otlp.open_request(
            body, content_type, encoding, MAX_BODY_BYTES, self._privacy
        )
        try:
            # As they are read, so that a large request is not loaded all at once.
            while spans := list(itertools.islice(valid, _MANY)):
                for span in spans:
                    span.user = restricted_user() or ""
                for batch in journal.span_batches(spans):
                    self.keep(Kind.SPANS, batch)
        except SandtrailError as error:
            raise otlp.OtlpError(503, str(error)) from error
        self.rejected_spans += rejected
        return otlp.accepted(rejected, content_type)

    def receive_hook(self, body: bytes, traceparent: str | None) -> None:
        if span := span_on_the_host(Hook.parse(body), traceparent):
            span = self._privacy.cleaned(span, {})
            span.user = restricted_user() or ""
            self.keep(Kind.SPANS, [span])

    def keep(self, kind: Kind, items: Sequence[msgspec.Struct]) -> None:
        with self._lock:
            if time.monotonic() > self._next_journal:  # retention removes only whole ones
                self._next_journal = time.monotonic() + _JOURNAL_SECONDS
                self.close()
            try:
                if self._journal:
                    self._journal.append(kind, items)
                else:
                    self._journal = JournalWriter(self._home.new_span_journal(), kind, items)
            except OSError as error:
                self.close()  # its last entry may be torn
                cause = describe(error)
                raise SandtrailError(f"cannot store {kind.name.lower()}: {cause}") from error
            self._unannounced += len(items)
            if self._unannounced >= _MANY:
                self._unannounced = 0
                self._load_soon()

    def sync(self) -> None:
        """Return when all that was appended is on disk."""
        with self._lock:
            if self._journal:
                self._journal.sync()

    def close(self) -> None:
        writer, self._journal = self._journal, None
        with contextlib.suppress(OSError):
            if writer:
                writer.close()
