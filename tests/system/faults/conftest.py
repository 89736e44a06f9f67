import pytest


@pytest.fixture(params=["gvisor", "bubblewrap"])
def backend(request):
    """In the shared home, under gVisor or bubblewrap."""
    return request.getfixturevalue("sandtrail" if request.param == "gvisor" else "bubblewrap")
