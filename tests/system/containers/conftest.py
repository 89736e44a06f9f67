import pytest

from tests.system.containers.engine import running_docker


@pytest.fixture(scope="package")
def docker():
    with running_docker() as engine:
        yield engine
