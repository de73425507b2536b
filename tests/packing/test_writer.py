import gc
import io
import multiprocessing
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import shardkit
from shardkit.format import tar
from tests.support.packing import (
    by_key,
    keys,
    manifest,
    noise,
    read_files,
    stock_samples,
    strict_warnings,
    write_files,
)

pytestmark = strict_warnings


def write(folder, samples, **options):
    with shardkit.Writer(folder, **options) as writer:
        for sample in samples:
            writer.write(sample)
    return folder


def noisy(count, size=1000, start=0):
    return [{"__key__": str(n), "bin": noise(n, size)} for n in range(start, start + count)]


def test_samples_come_back_in_order_with_their_tags(tmp_path):
    samples = noisy(300)
    tagged = [{**each, "__tags__": {"n": np.int32(n), "s": "x"}} for n, each in enumerate(samples)]
    dataset = shardkit.Dataset(write(tmp_path, tagged, shard_size="100kB"))
    assert list(dataset) == samples
    assert dataset.tag("n").tolist() == list(range(300))
    assert manifest(tmp_path)["fields"] == {"bin": 300}
    assert manifest(tmp_path)["tags"] == ["n", "s"]
    assert sorted(read_files(tmp_path))[:2] == ["manifest.json", "shard-000000.tar.zst"]


@pytest.mark.parametrize("compression", ["zstd", "none"])
@pytest.mark.parametrize("text", [False, True])
def test_every_shard_but_the_last_is_nearly_full(tmp_path, compression, text):
    samples = noisy(2000, size=700)
    if text:
        samples = [{**each, "bin": each["bin"][:300].hex()} for each in samples]
    write(tmp_path, samples, shard_size="200kB", compression=compression)
    *full, last = [path.stat().st_size for path in sorted(tmp_path.glob("shard-*"))]
    assert len(full) >= 3
    assert all(180_000 <= size <= 200_000 for size in full)
    assert last <= 200_000


def test_the_number_of_workers_changes_no_byte(tmp_path):
    one, five = (
        read_files(write(tmp_path / str(n), noisy(500), shard_size="100kB", workers=n))
        for n in (1, 5)
    )
    assert one == five


def test_values_are_what_webdataset_decodes(tmp_path):
    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    plain = {"txt": "é", "json": {"a": [1, None]}, "b.json": "word", "mp": [1.5], "t.txt.gz": "z"}
    sample = {
        **plain,
        "__key__": 7,
        "cls": np.int64(3),
        "c.json": '{"made": "by hand"}',
        "d.json": {"n": np.float32(0.5), "v": np.arange(2)},
        "Depth.NPY": pixels.astype(">f4"),
        "npz": {"x": pixels},
        "png": pixels,
        "f.png": pixels / 255,
        "jpg": Image.new("RGB", (3, 2)),
        "raw": bytearray(b"\0"),
    }
    [found] = stock_samples(write(tmp_path, [sample], compression="none"), decode="rgb8")
    assert {name: found[name] for name in plain} == plain
    assert (found["__key__"], found["cls"], found["raw"]) == ("7", 3, b"\0")
    assert (found["c.json"], found["d.json"]) == ({"made": "by hand"}, {"n": 0.5, "v": [0, 1]})
    for array in (found["depth.npy"], found["npz"]["x"], found["png"], found["f.png"]):
        assert (array == pixels).all()
    assert found["jpg"].shape == (2, 3, 3)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ([1], "must be a dict"),
        ({"txt": "x"}, "has no `__key__`"),
        ({"__key__": "", "txt": "x"}, "has the key ''"),
        ({"__key__": 1.5, "txt": "x"}, "has the key 1.5"),
        ({"__key__": "\ud800", "txt": "x"}, "not valid Unicode"),
        ({"__key__": "k" * 5000, "txt": "x"}, "the limit is 4,096"),
        ({"__key__": "k"}, "has no field"),
        ({"__key__": "k", "a/b": b""}, "cannot be a field"),
        ({"__key__": "k", "__tag__": {}}, "cannot be a field"),
        ({"__key__": "k", "jpg": b"", "JPG": b""}, "both `jpg`"),
        ({"__key__": "k", "label": 3}, "the int in `label`"),
        ({"__key__": "k", "cls": 2.5}, "the float in `cls`"),
        ({"__key__": "k", "txt": None}, "in `txt`"),
        ({"__key__": "k", "json": {1, 2}}, "in `json`"),
        ({"__key__": "k", "npy": np.array([{}])}, "in `npy`"),
        ({"__key__": "k", "png": np.full((2, 2), 7.0)}, "floats from 0 to 1"),
        ({"__key__": "k", "txt": "", "__tags__": {"t": [1]}}, "the tag `t`"),
        ({"__key__": "k", "txt": "", "__tags__": {"t": 2**70}}, "the tag `t`"),
    ],
)
def test_a_bad_sample_is_refused_at_once_and_leaves_no_trace(tmp_path, sample, message):
    with shardkit.Writer(tmp_path) as writer:
        with pytest.raises(shardkit.InputError, match=message):
            writer.write(sample)
        writer.write({"__key__": "good", "txt": "x"})
    assert by_key(tmp_path) == {"good": {"txt": b"x"}}


def test_a_buffer_may_be_reused_after_write(tmp_path):
    buffer = bytearray(b"old")
    with shardkit.Writer(tmp_path) as writer:
        writer.write({"__key__": "a", "bin": buffer})
        buffer[:] = b"new"
    assert by_key(tmp_path) == {"a": {"bin": b"old"}}


def test_repeated_keys_get_numbers_and_never_merge(tmp_path):
    names = ["a", "a", "a~2", *map(str, range(40)), "a", "b"]
    samples = [{"__key__": key, f"f{n % 2}": str(n)} for n, key in enumerate(names)]
    with pytest.warns(UserWarning, match="2 keys repeated.*'a'"):
        write(tmp_path, samples, block_size="8kB", compression="none")
    assert keys(tmp_path) == ["a", "a~3", "a~2", *names[3:-2], "a~4", "b"]
    assert len(stock_samples(tmp_path)) == len(names)


def test_a_repeat_is_found_among_very_many_keys(tmp_path):
    names = [*range(270_000), 5]
    with pytest.warns(UserWarning, match="1 key repeated"):
        write(tmp_path, ({"__key__": name, "b": b""} for name in names), level=1)
    assert shardkit.Dataset(tmp_path)[-1]["__key__"] == "5~2"


@settings(max_examples=40)
@given(
    st.lists(st.text("a./%_é 日", min_size=1, max_size=130), min_size=1, max_size=8, unique=True)
)
def test_any_key_survives_and_tarfile_agrees(tmp_path_factory, names):
    folder = write(tmp_path_factory.mktemp("keys"), [{"__key__": k, "txt": k} for k in names])
    assert keys(folder) == names
    with open(folder / "shard-000000.tar.zst", "rb") as file:
        raw = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True).read()
    with tarfile.open(fileobj=io.BytesIO(raw)) as archive:
        assert [archive.extractfile(member).read().decode() for member in archive] == names


def test_an_exception_publishes_nothing(tmp_path):
    def samples():
        yield from noisy(500)
        raise KeyError

    with pytest.raises(KeyError):
        write(tmp_path / "new" / "out", samples(), shard_size="100kB")
    assert not list(tmp_path.iterdir())


def test_an_exception_while_appending_leaves_the_dataset_as_it_was(tmp_path):
    before = read_files(write(tmp_path, noisy(10)))
    with pytest.raises(shardkit.InputError):
        write(tmp_path, [*noisy(500, start=10), {}], shard_size="100kB", append=True)
    assert read_files(tmp_path) == before


def test_no_samples_make_no_dataset(tmp_path):
    with pytest.raises(shardkit.InputError, match="no samples"):
        write(tmp_path / "out", [])
    assert not list(tmp_path.iterdir())


def test_a_closed_writer_takes_no_more(tmp_path):
    with shardkit.Writer(tmp_path) as writer:
        writer.write(noisy(1)[0])
        writer.close()
        with pytest.raises(shardkit.InputError, match="closed"):
            writer.write(noisy(1)[0])
    assert keys(tmp_path) == ["0"]


def test_a_dropped_writer_says_so_and_frees_the_folder(tmp_path):
    writer = shardkit.Writer(tmp_path)
    writer.write(noisy(1)[0])
    with pytest.warns(UserWarning, match="never closed"):  # noqa: PT031
        del writer
        gc.collect()
    assert keys(write(tmp_path, noisy(2))) == ["0", "1"]


def test_other_files_in_the_folder_are_left_alone(tmp_path):
    write(write_files(tmp_path, ["notes.txt"]), noisy(1))
    assert (tmp_path / "notes.txt").read_text() == "notes.txt"


@pytest.mark.parametrize(("size", "message"), [("1MB", "below 64 MB"), ("2GB", "above 1 GB")])
def test_an_unusual_shard_size_works_with_a_warning(tmp_path, size, message):
    with pytest.warns(UserWarning, match=message):
        assert keys(write(tmp_path, noisy(1), shard_size=size)) == ["0"]


@given(
    st.lists(st.tuples(st.text("a/.é", min_size=1, max_size=50), st.integers(0, 1100)), min_size=1)
)
def test_members_joined_at_once_equal_those_joined_one_by_one(members):
    names, contents = [name for name, _ in members], [b"x" * size for _, size in members]
    assert tar.join_at_once(names, contents) == tar.join_one_by_one(names, contents)


@pytest.mark.parametrize("kind", ["noise", "floats", "text", "mixed"])
def test_sparing_effort_on_dense_blocks_costs_next_to_no_room(tmp_path, kind):
    def content(number):
        floats = np.random.default_rng(number).normal(size=5000).astype("f4").tobytes()
        kinds = {"noise": noise(number, 20_000), "floats": floats, "text": floats[:9000].hex()}
        return kinds.get(kind) or kinds["text" if number % 5 == 0 else "noise"]

    samples = [{"__key__": n, "bin": content(n)} for n in range(100)]
    stored = manifest(write(tmp_path / "zstd", samples))["shards"][0]["bytes"]
    plain = (
        write(tmp_path / "plain", samples, compression="none") / "shard-000000.tar"
    ).read_bytes()
    assert stored < 1.025 * len(zstandard.compress(plain, 3))


def test_threads_may_share_a_writer(tmp_path):
    with shardkit.Writer(tmp_path, shard_size="100kB") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(writer.write, noisy(1000)))
    assert sorted(map(int, keys(tmp_path))) == list(range(1000))


def test_a_forked_process_may_not(tmp_path):
    def write_in_child():
        with pytest.raises(shardkit.InputError, match="another process"):
            writer.write(noisy(1)[0])

    with shardkit.Writer(tmp_path) as writer:
        child = multiprocessing.get_context("fork").Process(target=write_in_child)
        child.start()
        child.join()
        writer.write(noisy(1)[0])
    assert (child.exitcode, keys(tmp_path)) == (0, ["0"])


def test_no_index_outgrows_what_readers_take(tmp_path):
    samples = [
        {"__key__": n, "txt": "", "__tags__": {"t": tag}}
        for n, tag in enumerate(["x" * 10**7] * 110)
    ]
    with pytest.raises(shardkit.InputError, match="Store large values as fields"):
        write(tmp_path, samples[:7])
    write(tmp_path, samples, block_size=1)
    assert [shard["samples"] for shard in manifest(tmp_path)["shards"]] == [107, 3]


@pytest.mark.parametrize("text", ["q1", "007", "1_000", ""])
def test_text_that_would_not_decode_to_itself_is_kept_with_a_warning(tmp_path, text):
    with shardkit.Writer(tmp_path) as writer:
        writer.write({"__key__": "fine", "id": "-70", "id.txt": text})
        with pytest.warns(UserWarning, match="Name it `id.txt`"):
            writer.write({"__key__": "odd", "id": text})
    assert shardkit.Dataset(tmp_path)["odd"]["id"] == text.encode()
