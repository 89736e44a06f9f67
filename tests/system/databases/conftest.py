import pytest

from tests.system.databases import servers


@pytest.fixture(scope="package")
def postgresql():
    with servers.postgresql() as server:
        yield server


@pytest.fixture(scope="package")
def mariadb():
    with servers.mariadb() as server:
        yield server


@pytest.fixture(scope="package")
def redis_server():
    with servers.redis() as server:
        yield server
