import pytest

from ingest_support import Site


@pytest.fixture
def site(executors, tmp_path):
    return Site(executors, tmp_path)
