import pytest
from support.server import serve

pytest.register_assert_rewrite("release.recorded")

from release.recorded import ADDRESS, DATA  # noqa: E402


@pytest.fixture(scope="session")
def site():
    """It serves the packages that the sample's lock names."""
    with serve(DATA) as server:
        yield server


@pytest.fixture
def sample(project, site):
    """`project`, with the workspace that the first release wrote."""
    for path in (DATA / "workspace").iterdir():
        (project.root / path.name).write_text(path.read_text().replace(ADDRESS, site.url))
    return project
