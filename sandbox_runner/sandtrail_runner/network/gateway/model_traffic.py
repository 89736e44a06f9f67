"""Recognises and reads calls to OpenAI, Anthropic, Bedrock, Vertex and Gemini, as they pass."""

import re
import urllib.parse
from collections.abc import Iterator
from typing import Final, NamedTuple

from sandtrail_runner.network.gateway.model_answer import ModelAnswer
from sandtrail_runner.network.gateway.model_framing import Framing, FramingError, framing_of
from sandtrail_runner.network.gateway.model_request import ModelRequest

MAX_BYTES: Final = 32 * 2**20  # of a request
MAX_ANSWER_BYTES: Final = 64 * 2**20  # a stream is many times the size of its text
_COMMON_ENDS: Final = ("/chat/completions", "/responses", "/messages", "/interactions")
_MODEL_PATHS: Final = (
    re.compile(r"/model/(.{1,2048})/(?:invoke(?:-with-response-stream)?|converse(?:-stream)?)$"),
    re.compile(r"/([^/:]{1,256}):(?:(?:streamG|g)enerateContent|(?:streamR|r)awPredict)$"),
)


class Endpoint(NamedTuple):
    model: str | None  # if the path names it. Other services too have paths such as /messages.


def endpoint_of(method: str, target: str) -> Endpoint | None:
    if method != "POST":
        return None
    path = urllib.parse.unquote(target.partition("?")[0]).rstrip("/")[-4096:]
    for pattern in _MODEL_PATHS:
        if named := pattern.search(path):
            return None if named[1] == "count-tokens" else Endpoint(named[1])
    return Endpoint(None) if path.endswith(_COMMON_ENDS) else None


class ModelCall:
    """One request to a model, and its answer."""

    def __init__(self, endpoint: Endpoint, request: bytes) -> None:
        self.request, self.answer = ModelRequest(request), ModelAnswer()
        self.model = self.request.model or endpoint.model
        self._endpoint = endpoint
        self._is_too_large = len(request) >= MAX_BYTES
        self._framing: Framing | None = None
        self._is_reading = True
        self._bytes = 0

    @property
    def is_for_something_else(self) -> bool:
        is_for_a_model = self._endpoint.model or self.request.is_understood
        return self.request.is_json and not (is_for_a_model or self.answer.is_understood)

    @property
    def unread(self) -> str | None:
        """Why the record lacks some of this call, once its answer has ended."""
        if not self.request.is_understood:
            why = f"is over {MAX_BYTES >> 20} MiB" if self._is_too_large else "has an unknown form"
            return f"the request {why}"
        if self.answer.unread or self.answer.is_understood or self.answer.error:
            return self.answer.unread
        return "the answer has an unknown form"

    def feed(self, data: bytes) -> None:
        self._bytes += len(data)
        if self._bytes > MAX_ANSWER_BYTES:
            self._give_up(f"the answer is over {MAX_ANSWER_BYTES >> 20} MiB")
        if self._is_reading and not self._framing and (data := data.lstrip()):
            self._framing = framing_of(data)
        if self._framing:
            self._take(self._framing.feed(data))

    def finish(self) -> None:
        if self._framing:
            self._take(self._framing.finish())
        self.answer.finish()

    def _take(self, documents: Iterator[object]) -> None:
        try:
            for document in documents:
                self.answer.take(document)
        except FramingError:
            self._give_up("the answer's event stream is damaged")

    def _give_up(self, why: str) -> None:
        self.answer.unread, self._framing, self._is_reading = why, None, False
