import pytest
from pyarrow import fs

from yeanay_udfs.runtime import storage

KEY = "a b/ö#1/t=02%3A00/x?.csv"


@pytest.mark.parametrize(
    ("root", "kind", "start"),
    [
        ("abfss://files@shop.dfs.core.windows.net", "abfs", "files/"),
        ("gs://shop", "gcs", "shop/"),
        ("dbfs:/Volumes/main", "local", "/Volumes/main/"),
        ("file:///data", "local", "/data/"),
    ],
)
def test_a_key_is_taken_as_it_is(root, kind, start):
    filesystem, path = storage.locate(f"{root}/{KEY}")
    assert (filesystem.type_name, path) == (kind, start + KEY)
    assert storage.is_object_store(f"{root}/{KEY}") == (not root.startswith("file"))


@pytest.fixture
def store(tmp_path, monkeypatch):
    """A folder that is reached by a URI."""
    filesystem = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    monkeypatch.setattr(storage, "_connect", lambda root: (filesystem, ""))
    return tmp_path


def test_a_write_that_fails_leaves_an_object_as_it_was(store):
    with storage.WholeFile("gs://shop/state") as file:
        file.write(b"whole")
    with pytest.raises(KeyboardInterrupt), storage.WholeFile("gs://shop/state") as file:
        file.write(b"ha")
        raise KeyboardInterrupt
    assert [(file.name, file.read_bytes()) for file in store.iterdir()] == [("state", b"whole")]
