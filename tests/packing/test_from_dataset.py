"""A dataset or a view as the source of a pack."""

import datetime
import decimal
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardkit
from shardkit.dataset import block_map, records
from shardkit.dataset.dataset import view_of
from tests.support.command import run
from tests.support.packing import by_key, keys, noise, read_files, strict_warnings, write_files
from tests.support.small_datasets import DAMAGES, files_in, shard_paths, write_dataset

pytestmark = strict_warnings

COUNT = 1500
SCATTERED = np.random.default_rng(0).permutation(COUNT)[:1200]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    samples = (
        {
            "__key__": f"k{n}",
            "bin": noise(n, 400),
            "cls": n % 3,
            "json": {"meta": {"day": n}},
            "__tags__": {"cls": n % 3, "meta.day": n, "site": f"s{n % 5}"},
        }
        for n in range(COUNT)
    )
    write_dataset(folder, samples, shard_size="300kB", block_size="64kB")
    return folder


@pytest.fixture
def photos(tmp_path):
    shardkit.pack(write_files(tmp_path / "in", ["a/1.JPG", "b/1.jpg", "c/1.jpg"]), tmp_path / "all")
    return shardkit.Dataset(tmp_path / "all")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("table"), range(3000)
    columns = {
        "n": pa.array(rows, pa.int16()),
        "maybe": [None if n % 7 == 0 else n / 8 for n in rows],
        "a": [n % 5 for n in rows],
        "b": [None if n % 9 == 0 else -n for n in rows],
        "town": [("Oslo", "Bern", "Graz")[n % 3] for n in rows],
        "text": [None if n % 11 == 0 else "x" * (n % 40) for n in rows],
        "list": pa.array([[0.1] * (n % 4) for n in rows], pa.list_(pa.float32())),
        "day": [datetime.date(2020, 1, 1 + n % 28) for n in rows],
        "price": [decimal.Decimal(n) / 100 for n in rows],
    }
    pq.write_table(pa.table(columns), folder / "t.parquet")
    options = {"categorical": "town", "stack": "x=a,b", "tag_field": "town", "block_size": "40kB"}
    shardkit.pack(folder / "t.parquet", folder / "packed", **options)
    return folder / "packed"


@pytest.fixture
def little_memory(monkeypatch):
    """Make a dataset of a few MB count as a large one."""
    monkeypatch.setattr(block_map, "SHUFFLE_WINDOW_BYTES", 1_000_000)
    monkeypatch.setattr(records, "_FETCHED_BYTES", 100_000)
    monkeypatch.setattr(records, "_REORDERED_BYTES", 300_000)
    monkeypatch.setattr(records, "_MOST_WAITING_BYTES", 1_500_000)


def all_of(dataset):
    return dataset.__getitems__(range(len(dataset)))


def tags_by_key(dataset):
    columns = [dataset.tag(name).tolist() for name in dataset.manifest["tags"]]
    return {
        sample["__key__"]: tags for sample, *tags in zip(all_of(dataset), *columns, strict=True)
    }


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": False}, {"fn": dict, "workers": 2}], ids=["mixed", "kept", "fn"]
)
def test_each_block_is_fetched_once(small, bucket, proxy, tmp_path, little_memory, options):
    shardkit.upload(small, bucket)
    proxy.reset()
    shardkit.pack(shardkit.Dataset(bucket).subset(SCATTERED), tmp_path, **options)
    fetched = sum(request.reply_bytes for request in proxy.seen("get", "shard-"))
    assert fetched < 1.05 * sum(path.stat().st_size for path in shard_paths(small))
    wanted, original = [f"k{n}" for n in SCATTERED], by_key(small)
    assert by_key(tmp_path) == {key: original[key] for key in wanted}
    packed = shardkit.Dataset(tmp_path)
    assert packed.tag("meta.day").tolist() == [int(key[1:]) for key in keys(tmp_path)]
    assert (keys(tmp_path) == wanted) == ("shuffle" in options)
    assert packed.manifest["shuffled"] == ("none" if "shuffle" in options else "buffer")


def test_a_repeated_sample_is_packed_twice(small, tmp_path):
    with pytest.warns(UserWarning, match="repeated within a shard"):
        shardkit.pack(shardkit.Dataset(small).subset([900, 3, 900]), tmp_path, shuffle=False)
    assert keys(tmp_path) == ["k900", "k3", "k900~2"]


def test_an_interrupted_pack_carries_on(small, tmp_path, little_memory):
    flag = tmp_path / "fail"

    def copy(sample):
        return {**sample, "cls": 1 // (sample["__key__"] != "k1400" or not flag.exists())}

    view, options = shardkit.Dataset(small), {"fn": copy, "shard_size": "100kB", "shuffle": False}
    flag.write_text("now")
    with pytest.raises(shardkit.InputError, match="item 1400"):
        shardkit.pack(view, tmp_path / "out", **options)
    flag.unlink()
    assert shardkit.pack(view, tmp_path / "out", **options).kept_shards > 0
    shardkit.pack(view, tmp_path / "whole", **options)
    assert read_files(tmp_path / "out") == read_files(tmp_path / "whole")


def test_on_a_cluster(small, table, tmp_path, scheduler):
    shardkit.pack(shardkit.Dataset(small), tmp_path / "samples", scheduler=scheduler)
    assert by_key(tmp_path / "samples") == by_key(small)
    assert shardkit.pack(table, tmp_path / "rows", scheduler=scheduler).samples == 3000


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("how", ["view", "fn", "lookup"])
def test_damage_is_not_bad_input(tmp_path, damage, how):
    samples = [{"__key__": f"{n}", "bin": noise(n, 3000)} for n in range(60)]
    damage(write_dataset(tmp_path / "in", samples)[1])
    dataset = shardkit.Dataset(tmp_path / "in")
    source, fn = {
        "view": (dataset, None),
        "fn": (dataset, dict),
        "lookup": (range(60), lambda n: dataset[n]),
    }[how]
    with pytest.raises(shardkit.CorruptDataError, match="shard-000001") as caught:
        shardkit.pack(source, tmp_path / "out", fn=fn, skip_bad=True)
    assert "skip-bad" not in str(caught.value)
    assert not (tmp_path / "out" / "manifest.json").exists()


def test_damage_in_a_bucket_is_not_bad_input(small, bucket, s3_client, tmp_path):
    shardkit.upload(small, bucket)
    s3_client.delete_object(Bucket=bucket.removeprefix("s3://"), Key="shard-000001.tar.zst")
    with pytest.raises(shardkit.CorruptDataError, match="shard-000001"):
        shardkit.pack(shardkit.Dataset(bucket), tmp_path / "out", skip_bad=True)


def test_a_pack_that_would_skip_everything_fails(small, tmp_path):
    shardkit.pack([{"txt": "x"}], tmp_path)
    view = shardkit.Dataset(small).subset(range(5))
    for mode in ("append", "overwrite"):
        with pytest.raises(shardkit.InputError, match=r"no samples.*ZeroDivisionError"):
            shardkit.pack(view, tmp_path, fn=lambda _: 1 / 0, skip_bad=True, **{mode: True})
        with pytest.raises(shardkit.InputError, match="no samples"):
            shardkit.pack(view.subset([]), tmp_path, **{mode: True})
    assert keys(tmp_path) == ["0"]


def test_a_view_keeps_its_classes_tags_and_file_names(photos, tmp_path):
    shardkit.pack(photos.subset(photos.tag("cls") < 2), tmp_path / "part")
    part = shardkit.Dataset(tmp_path / "part")
    assert part.classes == ["a", "b", "c"]
    assert tags_by_key(part) == {"a/1": [0], "b/1": [1]}
    run("unpack", tmp_path / "part", tmp_path / "files")
    assert sorted(files_in(tmp_path / "files")) == ["a/1.JPG", "b/1.jpg"]


def test_classes_must_agree_in_an_append(photos, tmp_path):
    shardkit.pack(write_files(tmp_path / "more", ["z/1.jpg"]), tmp_path / "other")
    with pytest.raises(shardkit.InputError, match="number their classes differently"):
        shardkit.pack(photos, tmp_path / "other", append=True)
    shardkit.pack(photos, tmp_path / "copy")
    shardkit.pack(tmp_path / "more", tmp_path / "copy", append=True)
    assert shardkit.Dataset(tmp_path / "copy").classes == ["a", "b", "c", "z"]


def relabel(sample):
    day = json.loads(sample["json"])["meta"]["day"]
    return {**sample, "cls": int(sample["cls"]) + 1, "json": {"meta": {"day": -day}}}


@pytest.mark.parametrize("job", ["pack", "precompute"])
@pytest.mark.parametrize(
    ("fn", "tags"),
    [(relabel, [2, -7, "s2"]), (lambda s: {"__key__": s["__key__"], "txt": "x"}, [1, 7, "s2"])],
    ids=["changed", "dropped"],
)
def test_a_tag_follows_its_field(small, tmp_path, job, fn, tags):
    view = shardkit.Dataset(small).subset([7])
    if job == "pack":
        shardkit.pack(view, tmp_path, fn=fn)
    made = shardkit.Dataset(tmp_path) if job == "pack" else shardkit.precompute(view, fn, tmp_path)
    assert tags_by_key(made) == {"k7": tags}


def test_fn_keeps_the_classes_and_may_set_tags(photos, tmp_path):
    shardkit.pack(photos, tmp_path / "out", fn=lambda s: {**s, "cls": 0, "__tags__": {"new": 1}})
    made = shardkit.Dataset(tmp_path / "out")
    assert made.classes == ["a", "b", "c"]
    assert list(tags_by_key(made).values()) == [[0, 1]] * 3


def test_a_stored_field_can_become_a_tag(tmp_path):
    shardkit.pack([{"cls": 4, "txt": "07"}], tmp_path / "in")
    shardkit.pack(shardkit.Dataset(tmp_path / "in"), tmp_path / "out", tag_field=["cls", "txt"])
    assert tags_by_key(shardkit.Dataset(tmp_path / "out")) == {"0": [4, "07"]}


def test_a_subclass_gives_its_own_samples(photos, tmp_path):
    class Captioned(shardkit.Dataset):
        def __getitem__(self, index):
            return {**super().__getitem__(index), "txt": "a photo"}

    shardkit.pack(Captioned(tmp_path / "all"), tmp_path / "out")
    made = shardkit.Dataset(tmp_path / "out")
    assert [sample["txt"] for sample in made] == [b"a photo"] * 3
    assert (made.classes, tags_by_key(made)) == (photos.classes, tags_by_key(photos))


def check_rows(packed, view):
    expected = {row["__key__"]: row for row in all_of(view)}
    found = {row["__key__"]: row for row in all_of(packed)}
    assert found.keys() == expected.keys()
    assert repr(sorted(found.items())) == repr(sorted(expected.items()))
    assert tags_by_key(packed) == tags_by_key(view)
    assert packed.manifest["schema"] == view.manifest["schema"]
    assert packed.manifest["source"]["vocabularies"] == {"town": ["Bern", "Graz", "Oslo"]}


@pytest.mark.parametrize("options", [{}, {"shuffle": False, "compression": "none"}])
def test_a_tables_view_stays_a_table(table, tmp_path, options):
    view = shardkit.Dataset(table).subset(SCATTERED * 2)
    shardkit.pack(view, tmp_path, **options)
    check_rows(shardkit.Dataset(tmp_path), view)
    if options:
        assert list(tags_by_key(shardkit.Dataset(tmp_path))) == list(tags_by_key(view))


def test_a_table_is_repacked_by_its_path_or_in_parts(table, tmp_path):
    whole = shardkit.Dataset(table)
    shardkit.pack(table, tmp_path / "path")
    check_rows(shardkit.Dataset(tmp_path / "path"), whole)
    for half in (range(1500), range(1500, 3000)):
        shardkit.pack(whole.subset(half), tmp_path / "halves", append=True)
    check_rows(shardkit.Dataset(tmp_path / "halves"), whole)


def test_a_table_gains_a_tag_and_refuses_other_codes(tmp_path):
    for name, text in {"ab": "n,town\n1,a\n,b\n", "bc": "n,town\n1,b\n2,c\n"}.items():
        (tmp_path / "t.csv").write_text(text)
        shardkit.pack(tmp_path / "t.csv", tmp_path / name, categorical="town")
    source = shardkit.Dataset(tmp_path / "ab")
    shardkit.pack(source, tmp_path / "tagged", tag_field=["n", "town"])
    assert tags_by_key(shardkit.Dataset(tmp_path / "tagged")) == {"0": [1, "a"], "1": [None, "b"]}
    with pytest.raises(shardkit.InputError, match="different codes"):
        shardkit.pack(source, tmp_path / "bc", append=True)


@pytest.mark.parametrize("fn", [None, relabel])
@pytest.mark.parametrize("where", ["folder", "bucket"])
def test_a_view_replaces_its_own_dataset(small, tmp_path, request, little_memory, where, fn):
    url = tmp_path if where == "folder" else request.getfixturevalue("bucket")
    shardkit.upload(small, url)
    view = shardkit.Dataset(url).subset(SCATTERED)
    done = shardkit.pack(view, url, fn=fn, overwrite=True, skip_bad=True, shard_size="200kB")
    assert done.shards > 1
    assert shardkit.verify(url).ok
    expected = {f"k{n}": [n % 3 + bool(fn), -n if fn else n, f"s{n % 5}"] for n in SCATTERED}
    assert tags_by_key(shardkit.Dataset(url)) == expected


def test_small_samples_wait_on_the_disk_for_their_turn(tmp_path, little_memory):
    samples = [{"__key__": f"k{n}", "bin": noise(n, 200)} for n in range(3000)]
    write_dataset(tmp_path / "small", samples)
    order = np.random.default_rng(0).permutation(len(samples))
    view = view_of(shardkit.Dataset(tmp_path / "small").subset(order))
    read = [{"__key__": each.key, **each.fields} for each in records.read_records(view)]
    assert read == [samples[n] for n in order]
