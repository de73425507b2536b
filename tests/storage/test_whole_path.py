"""Pack, upload, verify and stream with forked workers, in each store that another process sees."""

import pytest

import shardkit
from tests.support.s3 import DEFAULT_SERVER
from tests.support.small_datasets import numbered_samples
from tests.support.web import ranged, web_server

# The emulator of Cloud Storage ignores preconditions.
pytestmark = pytest.mark.filterwarnings("ignore:The store of gs.*conditional writes")

on_each_remote_store = pytest.mark.parametrize(
    "location", [DEFAULT_SERVER, "gcs", "azure", "sftp", "ftp"], indirect=True
)


def check_stream_with_forked_workers(url, options):
    dataset = shardkit.Dataset(url, storage_options=options)
    assert dataset[0]  # The parent has open connections when it forks.
    loader = shardkit.Loader(
        shardkit.Stream(dataset), 8, num_workers=2, multiprocessing_context="fork", collate_fn=list
    )
    read = sorted((sample["__key__"], sample["bin"]) for batch in loader for sample in batch)
    assert read == sorted((sample["__key__"], sample["bin"]) for sample in numbered_samples())
    assert dataset[59]


@on_each_remote_store
def test_upload_verify_stream_and_replace(location, packed, tmp_path):
    url, options = location.url, {"storage_options": location.options}
    with shardkit.Writer(tmp_path / "first") as writer:
        writer.write({"__key__": "a", "bin": b"first"})
    shardkit.upload(tmp_path / "first", url, **options)
    assert shardkit.upload(packed, url, overwrite=True, **options).sent_files > 1
    assert shardkit.upload(packed, url, **options).sent_files == 0
    assert shardkit.verify(url, against=packed, **options).ok
    stored = sorted(found.name for found in location.open().list())
    assert stored == sorted(path.name for path in packed.iterdir())
    check_stream_with_forked_workers(url, location.options)


@on_each_remote_store
def test_pack_into_a_store_and_out_of_it(location, packed, tmp_path):
    url, options = location.url, {"storage_options": location.options}
    shardkit.pack(packed, url, **options)
    assert shardkit.verify(url, **options).ok
    assert shardkit.pack(url, tmp_path / "back", **options).samples == 60


@pytest.mark.parametrize("location", [DEFAULT_SERVER, "gcs", "azure", "memory"], indirect=True)
def test_a_file_goes_inside_a_prefix_that_holds_objects(location, tmp_path):
    store, options = location.open(), {"storage_options": location.options}
    store.write("photos/cat.jpg", b"cat")
    (notes := tmp_path / "notes.txt").write_text("notes")
    for name in ("photos", "photo", "photo"):
        shardkit.upload(notes, f"{location.url}/{name}", **options)
        assert shardkit.verify(f"{location.url}/{name}", against=notes, **options).ok
    names = sorted(found.name for found in store.list())
    assert names == ["photo", "photos/cat.jpg", "photos/notes.txt"]


def test_verify_and_stream_over_http(packed):
    def answer(request):
        return ranged(request, (packed / request.target.lstrip("/")).read_bytes())

    with web_server(answer) as server:
        assert shardkit.verify(server.url).ok
        check_stream_with_forked_workers(server.url, None)
