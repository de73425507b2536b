import os
import signal
from pathlib import Path

import numpy as np
import pytest

import shardkit
from tests.support.packing import (
    by_key,
    keys,
    noise,
    read_files,
    start_script,
    strict_warnings,
    wait_until,
    write_files,
)

pytestmark = strict_warnings


def none_one_or_two(number):
    return [None, {"bin": noise(number, 900)}, [{"cls": number}, {"cls": -number}]][number % 3]


def test_fn_gives_a_sample_a_list_or_nothing(tmp_path):
    done = shardkit.pack(range(6), tmp_path, fn=none_one_or_two, shuffle=False)
    assert keys(tmp_path) == ["1", "2/0", "2/1", "4", "5/0", "5/1"]
    assert (done.source, done.samples) == ("items", 6)


def test_the_number_of_workers_changes_no_byte(tmp_path):
    for workers in (0, 1, 3):
        dest = tmp_path / str(workers)
        shardkit.pack(range(900), dest, fn=none_one_or_two, workers=workers, shard_size="100kB")
    assert read_files(tmp_path / "0") == read_files(tmp_path / "1") == read_files(tmp_path / "3")


def test_a_lambda_runs_in_other_processes(tmp_path):
    shardkit.pack(np.arange(200), tmp_path, fn=lambda _: {"cls": os.getpid()}, workers=2)
    processes = {int(sample["cls"]) for sample in shardkit.Dataset(tmp_path)}
    assert len(processes) == 2
    assert os.getpid() not in processes


def test_paths_are_items_when_there_is_an_fn(tmp_path):
    paths = list(write_files(tmp_path / "in", ["a.x", "b.x"]).iterdir())
    shardkit.pack(paths, tmp_path / "out", fn=lambda path: {"__key__": path.name, "txt": path.stem})
    assert by_key(tmp_path / "out") == {"a.x": {"txt": b"a"}, "b.x": {"txt": b"b"}}


def test_ready_samples_with_a_key_and_a_tag_from_their_json(tmp_path):
    samples = [{"json": {"id": f"r{n}", "day": n}} for n in range(3)]
    shardkit.pack(samples, tmp_path, key_field="id", tag_field="day", shuffle=False)
    assert keys(tmp_path) == ["r0", "r1", "r2"]
    assert shardkit.Dataset(tmp_path).tag("day").tolist() == [0, 1, 2]


def test_numbered_keys_go_on_after_an_append(tmp_path):
    for _ in range(2):
        shardkit.pack([{"txt": "x"}] * 2, tmp_path, append=True, shuffle=False)
    assert keys(tmp_path) == ["0", "1", "2", "3"]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_in_fn_names_the_item_and_can_be_skipped(tmp_path, workers):
    options = {"fn": lambda text: {"cls": int(text)}, "workers": workers}
    with pytest.raises(shardkit.InputError, match=r"item 1 \('x'\) failed: ValueError") as caught:
        shardkit.pack(["1", "x", "3"], tmp_path / "out", **options)
    assert "<lambda>" in caught.value.__notes__[0]
    assert not (tmp_path / "out").exists()
    with pytest.warns(UserWarning, match="Skipped 1 bad input"):
        done = shardkit.pack(["1", "x", "3"], tmp_path / "out", skip_bad=True, **options)
    assert (done.samples, len(done.skipped)) == (2, 1)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (iter([1]), {"fn": str}, "Make a list"),
        ({"txt": "x"}, {}, "expected a path or a sequence"),
        ("folder", {"fn": str}, "sequence of items"),
        ([1], {"fn": "name"}, "expected a function"),
        ([1], {"fn": str}, "item 0 .* must be a dict"),
        ([1], {"fn": lambda _: None}, "no samples"),
        ([], {"fn": str}, "no samples"),
        ([1], {"fn": str, "skip_bad": True}, "no samples.*first bad input"),
        ([1], {"fn": str, "suffix": "a.b"}, "--suffix applies to files"),
    ],
)
def test_what_cannot_be_packed(tmp_path, source, options, message):
    with pytest.raises(shardkit.InputError, match=message):
        shardkit.pack(source, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_dead_worker_names_its_item_and_the_next_run_carries_on(tmp_path):
    flag = tmp_path / "die"

    def make(number):
        if number == 700 and flag.exists():
            os.kill(os.getpid(), signal.SIGKILL)
        return {"bin": noise(number, 900)}

    options = {"fn": make, "workers": 2, "shard_size": "50kB", "shuffle": False, "skip_bad": True}
    flag.write_text("now")
    with pytest.raises(shardkit.InputError, match=r"signal 9 .* at item 700"):
        shardkit.pack(range(800), tmp_path / "out", **options)
    flag.unlink()
    assert shardkit.pack(range(800), tmp_path / "out", **options).kept_shards > 0
    shardkit.pack(range(800), tmp_path / "whole", **options)
    assert read_files(tmp_path / "out") == read_files(tmp_path / "whole")


@pytest.mark.parametrize(("method", "ending"), [("fork", signal.SIGKILL), ("spawn", signal.SIGINT)])
def test_busy_workers_end_with_their_parent(tmp_path, method, ending):
    code = """
        import multiprocessing, os, pathlib, signal, sys, time, shardkit

        def stall(_):
            pathlib.Path(sys.argv[1], f"{os.getpid()}.pid").touch()
            time.sleep(600)

        if __name__ == "__main__":
            signal.signal(signal.SIGINT, signal.default_int_handler)
            multiprocessing.set_start_method(sys.argv[2])
            shardkit.pack(range(9), sys.argv[1] + "/out", fn=stall, workers=2)
    """
    with start_script(tmp_path, code, tmp_path, method) as process:
        wait_until(lambda: list(tmp_path.glob("*.pid")))
        process.send_signal(ending)
        process.communicate(timeout=60)  # The workers hold these pipes for as long as they live.
    assert not Path(tmp_path, "out", "manifest.json").exists()
    assert shardkit.pack([{"txt": "x"}], tmp_path / "out").samples == 1


def test_appending_without_the_datasets_tags_gets_a_warning(tmp_path):
    shardkit.pack([{"json": {"site": "a"}}], tmp_path, tag_field="site")
    with pytest.warns(UserWarning, match=r"lack the dataset's tag site\b.*--tag-field"):
        shardkit.pack([{"json": {"site": "b"}}], tmp_path, append=True)
    assert shardkit.Dataset(tmp_path).tag("site").tolist() == ["a", None]
