from typing import Annotated

import msgspec
import pytest
from fastapi import FastAPI, Response
from fastapi.testclient import TestClient

from sandtrail.model.api import Identity
from sandtrail.model.errors import AccessError, SandtrailError
from sandtrail_collector.api.access import OPERATORS, READERS
from sandtrail_collector.api.routing import Routes, as_error, completed


class Note(msgspec.Struct):
    text: str


@pytest.fixture
def app():
    routes, app = Routes(), FastAPI()

    @routes.post("/notes", OPERATORS)
    def add(note: Note, times: int = 1) -> list[Note]:
        return [note] * times

    @routes.get("/text", READERS)
    async def text() -> Annotated[Response, "text/plain"]:
        return Response("plain", media_type="text/plain")

    @routes.delete("/notes", OPERATORS)
    def clear() -> None:
        pass

    @app.middleware("http")
    async def authenticate(request, serve):
        request.state.caller = Identity("ada", request.headers["role"])
        return await serve(request)

    app.add_exception_handler(AccessError, lambda _, error: as_error(403, str(error)))
    app.add_exception_handler(SandtrailError, lambda _, error: as_error(400, str(error)))
    app.include_router(routes.router)
    return app


def test_bodies_and_answers_follow_the_signature(app):
    client = TestClient(app, headers={"role": "operator"})
    assert (
        client.post("/notes?times=2", content='\ufeff{"text": "a"}').json() == [{"text": "a"}] * 2
    )
    assert "malformed" in client.post("/notes", json={"text": 1}).json()["detail"]
    assert (client.get("/text").text, client.delete("/notes").status_code) == ("plain", 204)


def test_a_role_is_refused_before_the_request_is_looked_at(app):
    answer = TestClient(app, headers={"role": "viewer"}).post("/notes?times=x", content="{")
    assert answer.status_code == 403 and "needs operator or administrator" in answer.text


def test_openapi_has_the_same_types(app):
    document = completed(app.openapi())
    operation, note = document["paths"]["/notes"]["post"], {"$ref": "#/components/schemas/Note"}
    assert operation["requestBody"]["content"]["application/json"]["schema"] == note
    assert operation["responses"]["200"]["content"]["application/json"]["schema"]["items"] == note
    assert document["components"]["schemas"]["Note"]["required"] == ["text"]
    assert list(document["paths"]["/text"]["get"]["responses"]["200"]["content"]) == ["text/plain"]
