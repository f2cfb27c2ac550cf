import pytest
from support.server import serve

pytest.register_assert_rewrite("release.recorded")

from release.recorded import DATA, copy_workspace  # noqa: E402


@pytest.fixture(scope="session")
def site():
    """It serves the packages that the sample's lock names."""
    with serve(DATA) as server:
        yield server


@pytest.fixture
def sample(project, site):
    """`project`, with the workspace that the first release wrote."""
    copy_workspace(DATA, project.root, site)
    return project
