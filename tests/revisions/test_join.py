"""`pack --join`: new fields and tags by key, with no shard rewritten."""

import json
import warnings

import numpy as np
import pyarrow.parquet as pq
import pytest

import shardkit
from tests.support.command import run
from tests.support.foreign_tars import numbered_tars, webdataset_samples
from tests.support.numbered import numbered, payload, write_numbered
from tests.support.packing import write_files
from tests.support.pages import write_photos
from tests.support.publishing import in_both
from tests.support.small_datasets import files_in, flip_a_bit

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture
def data(tmp_path):
    return write_numbered(tmp_path / "data", [10, 2, 8])


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def join(items, url, **options):
    return shardkit.pack(items, url, join=True, **{"workers": 0, **options})


def captions(numbers, text="new"):
    return [{"__key__": n, "txt": f"{text} {n}"} for n in numbers]


@pytest.mark.parametrize("is_indexed", [False, True])
def test_every_command_sees_joined_records(tmp_path, is_indexed):
    data = tmp_path / "data"
    if is_indexed:
        shardkit.index(numbered_tars(tmp_path / "tars", [10, 2, 8]), data)
    else:
        write_numbered(data, [10, 2, 8])
    records = {n: {"id": n, "score": n / 2} for n in (19, 3, 11, 4, 10)}
    expected, before = list(shardkit.Dataset(data)), files_in(data)
    for n, record in records.items():
        expected[n]["json"] = json.dumps(record).encode()
    path = write_lines(tmp_path / "new.jsonl", records.values())
    result = run("pack", path, data, "--join", "--key-field", "id", "--tag-field", "score")
    assert "Joined fields for 5 samples" in result.stdout
    assert "warning" not in result.stderr
    del before["manifest.json"]
    assert before.items() <= files_in(data).items()
    assert len(files_in(data)) == 7
    for options in ({}, {"preload": True}, {"cache_dir": tmp_path / "cache"}):
        dataset = shardkit.Dataset(data, **options)
        assert list(dataset) == list(shardkit.Stream(dataset, shuffle=False)) == expected
    assert dataset.tag("score").tolist() == [n / 2 if n in records else None for n in range(20)]
    assert webdataset_samples(shardkit.urls(data)) == expected
    shardkit.pack(data, tmp_path / "flat", shuffle=False)
    assert list(shardkit.Dataset(tmp_path / "flat")) == expected
    assert shardkit.Dataset(tmp_path / "flat").manifest["format_version"] == 1
    run("unpack", data, tmp_path / "files", "--key", "3")
    assert (tmp_path / "files" / "3.json").read_bytes() == expected[3]["json"]
    assert "json, the tag score for 5 samples" in run("info", data).stdout
    flip_a_bit(layer := next(data.glob("layer-*")))
    assert {finding.name for finding in shardkit.verify(data).findings} == {layer.name}
    assert "is not one of the shards" in run("cat", layer, status=1).stderr


def test_the_latest_layer_wins_and_a_replaced_field_is_counted(data):
    join(captions(range(5, 15), "first"), data)
    with pytest.warns(match="replaced the field 'txt' of 3 samples"):
        join(captions(range(12, 17), "second"), data)
    with pytest.warns(match="replaced the field 'bin' of 1 sample"):
        join([{"__key__": 0, "bin": b"other"}], data)
    dataset = shardkit.Dataset(data)
    texts = [sample.get("txt", b"-").split()[0] for sample in dataset]
    assert texts == [b"-"] * 5 + [b"first"] * 7 + [b"second"] * 5 + [b"-"] * 3
    assert dataset.manifest["fields"] == {"bin": 20, "cls": 20, "txt": 12}


def test_the_same_join_again_changes_nothing(data):
    join(captions(range(20)), data)
    before = files_in(data)
    assert join(captions(range(20)), data).samples == 20
    assert files_in(data) == before


@pytest.mark.parametrize(
    ("items", "problem"),
    [
        (captions([1, 77, 78]), "has the input's key '77', nor 1 more.*--skip-bad"),
        (captions(["1.jpg"]), r"none of the input's keys, such as '1.jpg'. Its own look like '0'"),
        (captions([1, 2, 1]), "the key '1' more than once"),
        (captions([1, 3]), "Several samples .* key '3'"),
        ([{"txt": "for whom?"}], "has no `__key__`"),
    ],
)
@pytest.mark.filterwarnings("ignore:The dataset already had")
def test_keys_that_are_bad_input(data, items, problem):
    shardkit.pack([numbered(3)], data, append=True)
    before = files_in(data)
    with pytest.raises(shardkit.InputError, match=problem):
        join(items, data)
    assert files_in(data) == before
    assert not (data / ".join").exists()


def test_unknown_keys_can_be_skipped_and_removed_ones_always_are(data):
    shardkit.remove(data, [1], purge=True)
    shardkit.remove(data, [2])
    assert join(captions([1, 2, 3]), data, compression="none").samples == 1
    assert b"new 2" not in b"".join(files_in(data).values())
    with pytest.warns(match="Skipped 1 bad input"):
        assert join(captions([4, 77]), data, skip_bad=True).samples == 1


def test_wrong_usage(data, tmp_path):
    path = write_lines(tmp_path / "new.jsonl", [{"id": 1}])
    assert "needs --key-field" in run("pack", path, data, "--join", status=2).stderr
    with pytest.raises(ValueError, match="--append and --join exclude"):
        join(path, data, append=True)
    with pytest.raises(shardkit.InputError, match="holds no dataset"):
        join(path, tmp_path / "typo")


def test_a_function_keeps_the_key_and_writes_only_what_is_new(tmp_path):
    shardkit.pack([numbered(n, 20_000) for n in range(30)], data := tmp_path / "data")

    def embed(sample):
        return {**sample, "sum.npy": np.full(3, int(sample["cls"]))}

    with warnings.catch_warnings(action="error"):
        assert join(shardkit.Dataset(data), data, fn=embed, workers=2).bytes < 10_000
        join(shardkit.Dataset(data), data, fn=lambda sample: {"txt": sample["__key__"]})
    for sample in shardkit.Stream(data).decode():
        assert sample["sum.npy"].tolist() == [sample["cls"]] * 3 == [int(sample["txt"])] * 3


def test_a_function_that_failed_carries_on(data):
    calls = []

    def caption(sample):
        calls.append(sample["__key__"])
        assert sample["__key__"] != "18" or (data.parent / "mended").exists()
        return {"txt": payload(int(sample["__key__"]), 5000)}

    options = {"fn": caption, "shard_size": "16kB"}
    with warnings.catch_warnings(action="ignore"):
        with pytest.raises(shardkit.InputError, match="item 18"):
            join(shardkit.Dataset(data), data, **options)
        (data.parent / "mended").touch()
        calls.clear()
        assert join(shardkit.Dataset(data), data, **options).kept_shards > 2
    assert "0" not in calls
    assert not (data / ".join").exists()
    assert [each["txt"] for each in shardkit.Dataset(data)] == [payload(n, 5000) for n in range(20)]


def test_files_and_the_classes_of_their_folders(tmp_path):
    write_photos(tmp_path / "photos")
    shardkit.pack(tmp_path / "photos", data := tmp_path / "data")
    write_files(tmp_path / "texts", {"cats/0001.TXT": b"a cat", "dogs/0002.txt": b"a dog"})
    join(tmp_path / "texts", data)
    run("unpack", data, tmp_path / "files", "--key", "cats/0001")
    assert set(files_in(tmp_path / "files")) == {"cats/0001.TXT", "cats/0001.jpg"}
    photo = (tmp_path / "photos/cats/0000.jpg").read_bytes()
    write_files(tmp_path / "new", {"cats/0001.jpg": photo, "dogs/0001.jpg": photo})
    with pytest.raises(shardkit.InputError, match=r"numbers its classes otherwise.*--like"):
        join(tmp_path / "new", data)
    with pytest.warns(match="replaced"):
        join(tmp_path / "new", data, like=data)
    with pytest.warns(match="replaced"):
        join([{"__key__": "birds/0000", "cls": 2}], data)
    dataset = shardkit.Dataset(data)
    assert dataset["dogs/0001"]["jpg"] == photo
    assert dataset["birds/0000"]["cls"] == b"2"
    assert dataset.tag("cls").tolist() == [int(sample["cls"]) for sample in dataset]


def test_a_row_joins_samples_as_json(tmp_path):
    shardkit.pack(captions(["007", "7"]), data := tmp_path / "data")
    (tmp_path / "t.csv").write_text('id,score,note\n007,0.5,"a, b"\n7,,c\n')
    join(tmp_path / "t.csv", data, key_field="id", tag_field="score", categorical="note")
    found = {each["__key__"]: json.loads(each["json"]) for each in shardkit.Dataset(data)}
    assert [(found[key]["score"], found[key]["note"]) for key in ("007", "7")] == [
        (0.5, "a, b"),
        (None, "c"),
    ]
    (tmp_path / "t.csv").write_text("id,score\n7,2.5\n")
    with pytest.warns() as caught:
        join(tmp_path / "t.csv", data, key_field="id")
    assert any("'score', and left the tag" in str(each.message) for each in caught)


@pytest.fixture
def table(tmp_path):
    rows = (f"k{n},{n},{n / 4},{'ab'[n % 2]},{n},{-n}" for n in range(2500))
    (tmp_path / "t.csv").write_text("\n".join(["id,count,x,city,f1,f2", *rows]))
    options = {"dtype": "x=float32", "categorical": "city", "stack": "f=f?", "block_size": "8kB"}
    shardkit.pack(tmp_path / "t.csv", tmp_path / "table", key_field="id", **options)
    return tmp_path / "table"


def table_rows(url, folder):
    run("unpack", url, folder)
    return {row["__key__"]: row for row in pq.read_table(folder).to_pylist()}


@pytest.mark.filterwarnings("ignore:The join replaced", "ignore:The manifest still")
def test_columns_join_a_table_from_every_kind_of_input(table, tmp_path):
    expected = table_rows(table, tmp_path / "before")
    (tmp_path / "new.csv").write_text(
        "id,count,x,city,n\nk7,100000,0.1,c,1\nk8,,2,a,2\nk9,5,3,,3\n"
    )
    join(tmp_path / "new.csv", table, key_field="id")
    records = [{"id": "k8", "tags": ["x"]}, {"id": "k1", "n": 300}]
    with pytest.raises(shardkit.InputError, match="Only 1 of 2 records have 'n'"):
        join(write_lines(tmp_path / "new.jsonl", records), table, key_field="id")
    records[0]["n"] = None
    join(write_lines(tmp_path / "new.jsonl", records), table, key_field="id")
    join(shardkit.Dataset(table), table, fn=lambda row: {"twice": 2 * row["f"][0]})
    shardkit.remove(table, ["k9"], purge=True)
    for row in expected.values():
        row |= {"n": None, "tags": None, "twice": 2 * row["f1"]}
    expected["k7"] |= {"count": 100_000, "x": float(np.float32(0.1)), "city": "c", "n": 1}
    expected["k8"] |= {"count": None, "x": 2, "city": "a", "tags": ["x"]}
    expected["k1"] |= {"n": 300}
    del expected["k9"]
    assert table_rows(table, tmp_path / "after") == expected
    dataset = shardkit.Dataset(table, fields=["n", "twice"])
    assert dataset["k1"] == {"__key__": "k1", "n": 300, "twice": 2}
    batch = next(iter(shardkit.Loader(shardkit.Stream(dataset), 2499, arrays="numpy")))
    assert batch["n"].sum() == 301
    assert batch["__null__"]["n"].sum() == 2497
    shardkit.pack(table, tmp_path / "flat")
    assert table_rows(tmp_path / "flat", tmp_path / "again") == expected
    with pytest.raises(shardkit.InputError, match="Columns were joined"):
        shardkit.pack(tmp_path / "t.csv", table, append=True)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("id,count\nk1,0.5", "do not fit the table's int64"),
        ("id,x\nk1,high", "holds text, and the table's float32"),
        ("id,city\nk1,7", "another type"),
        ("id,f1\nk1,7", "not stacked"),
        ("id\nk1", "no column but its keys"),
        ("count,y\n1,7", "keys, which are its 'id' and not its column 'count'"),
    ],
)
def test_columns_that_cannot_be_joined(table, tmp_path, text, problem):
    (tmp_path / "new.csv").write_text(text + "\n")
    before = files_in(table)
    with pytest.raises(shardkit.InputError, match=problem):
        join(tmp_path / "new.csv", table, key_field=text.split()[0].split(",")[0])
    assert files_in(table) == before


def test_rows_of_joined_tokens(data):
    def tokens(sample):
        return {"tokens.npy": np.full(1 + int(sample["cls"]) % 4, int(sample["cls"]) + 1)}

    def all_tokens():
        rows = shardkit.Dataset(data).sequences(5)
        return [n for row in rows for n in row["tokens.npy"].tolist() if n]

    join(shardkit.Dataset(data), data, fn=tokens)
    join(captions([3]), data)
    shardkit.remove(data, [0])
    shardkit.pack([numbered(20) | tokens(numbered(20))], data, append=True)
    assert all_tokens() == [n + 1 for n in range(1, 21) for _ in range(1 + n % 4)]
    with pytest.warns(match="replaced"):
        join(shardkit.Dataset(data)[:2], data, fn=tokens)
    with pytest.raises(shardkit.InputError, match="must come from one join"):
        all_tokens()


def test_captions_cost_their_own_bytes_to_write_and_to_read(tmp_path, bucket, proxy):
    shardkit.pack([numbered(n, 110_000) for n in range(150)], bucket, shard_size="64MB")

    def cost(work):
        del proxy.requests[:]
        work()
        proxy.wait_until(lambda: all(request.ended for request in proxy.requests))
        moved = sum(each.request_bytes + each.reply_bytes for each in proxy.requests)
        return moved, sum("layer-" in each.key for each in proxy.requests)

    def read(fields):
        assert len(list(shardkit.Stream(shardkit.Dataset(bucket, fields=fields)))) == 150

    texts = [{"__key__": n, "txt": payload(n, 1000)} for n in range(150)]
    assert cost(lambda: join(texts, bucket))[0] < 1.4 * 150_000
    moved, requests = cost(lambda: read(["txt"]))
    assert moved < 1.2 * 150000
    assert requests == 1
    assert cost(lambda: read(["cls"]))[1] == 0


def test_a_cluster_writes_the_same_layer(data, tmp_path, scheduler):
    other = write_numbered(tmp_path / "other", [10, 2, 8])
    join(captions(range(20)), data)
    join(captions(range(20)), other, scheduler=scheduler)
    assert files_in(other) == files_in(data)


def test_the_order_stays_as_it_was(table):
    def order():
        return [row["__key__"] for row in shardkit.Stream(table, shuffle_bytes="20kB")]

    before = order()
    join(shardkit.Dataset(table), table, fn=lambda row: {"note": "text", "y": 0.5})
    assert order() == before


@in_both
@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_a_kill_at_any_write_harms_nothing(place):
    def work():
        join(captions(keys), place.url)

    for step in range(100):
        place.start_afresh()
        keys = place.holding("a", 3)
        if not place.killed(work, step):
            break
        assert sum("txt" in sample for sample in shardkit.Dataset(place.url)) in (0, 3)
        place.move_to_a_new_machine()
        work()
        dataset = shardkit.Dataset(place.url)
        assert [sample["txt"] for sample in dataset] == [f"new {key}".encode() for key in keys]
        assert len(dataset.manifest["layers"]) == 1
        assert len(place.names()) == 5
    assert step > 5
