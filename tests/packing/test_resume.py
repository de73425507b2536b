import functools
import io
import os
import resource
import shutil
import signal
import subprocess
import tarfile
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardkit
from shardkit.sources.fingerprint.values import stamp_function, stamp_value
from tests.support.command import run
from tests.support.packing import (
    keys,
    noise,
    noise_files,
    read_files,
    start_script,
    strict_warnings,
    write_files,
)

pytestmark = strict_warnings

OPTIONS = {"shard_size": "50kB", "workers": 2}


class Interrupted:
    """A pack that stopped because an input near the end of its order had vanished."""

    def __init__(self, folder, **options):
        self.source, self.dest, self.folder = (
            noise_files(folder / "in", 200, 2000),
            folder / "out",
            folder,
        )
        self.order = [self.source / f"{key}.dat" for key in keys(self.pack_afresh())]
        self.target = self.order[-20].rename(folder / "elsewhere")
        self.order[-20].symlink_to(folder / "nowhere")
        with pytest.raises(shardkit.InputError, match=rf"{self.order[-20].name}.*does not exist"):
            self.pack(**options)
        self.target.rename(folder / "nowhere")
        self.shards = sorted(self.dest.glob("shard-*"))

    def pack(self, **options):
        return shardkit.pack(self.source, self.dest, **OPTIONS | options)

    def pack_afresh(self, **options):
        shardkit.pack(self.source, self.folder / "whole", overwrite=True, **OPTIONS | options)
        return self.folder / "whole"

    def finish(self, **options):
        """Return how many shards were kept, once the result equals that of an unbroken run."""
        kept = self.pack(**options).kept_shards
        assert read_files(self.dest) == read_files(self.pack_afresh(**options))
        return kept


@pytest.fixture
def stopped(tmp_path):
    return Interrupted(tmp_path)


def test_the_next_run_keeps_every_finished_shard(stopped):
    assert not (stopped.dest / "manifest.json").exists()
    times = [path.stat().st_ctime_ns for path in stopped.shards]
    assert stopped.finish(workers=5) == len(stopped.shards) >= 6
    assert [path.stat().st_ctime_ns for path in stopped.shards] == times


def test_an_input_that_changes_behind_its_size_and_time_is_noticed(stopped):
    changed = stopped.order[70]
    before = changed.stat()
    changed.write_bytes(noise(-1000, before.st_size))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert 0 < stopped.finish() < len(stopped.shards)


def test_a_new_or_removed_input_starts_it_again(stopped):
    stopped.order[0].unlink()
    assert stopped.finish() == 0


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 1},
        {"shuffle": False},
        {"level": 1},
        {"compression": "none"},
        {"shard_size": "90kB"},
    ],
)
def test_another_option_starts_it_again(stopped, options):
    assert stopped.finish(**options) == 0


@pytest.mark.parametrize(
    "harm", [os.unlink, lambda path: path.write_bytes(path.read_bytes()[::-1])]
)
def test_a_damaged_shard_is_packed_again(stopped, harm):
    harm(stopped.shards[2])
    assert stopped.finish() == 2


@pytest.mark.parametrize(
    "harm", [lambda _: b"", lambda old: old.replace(b"200", b"201"), bytes.upper]
)
def test_a_damaged_journal_costs_only_time(stopped, harm):
    journal = stopped.dest / ".pack-journal"
    journal.write_bytes(harm(journal.read_bytes()).replace(b'"samples": 2', b'"samples": 3'))
    assert stopped.finish() < len(stopped.shards)


def test_adding_skip_bad_carries_on_and_lists_what_it_skipped(stopped):
    stopped.order[-20].resolve().unlink()
    result = run("pack", stopped.source, stopped.dest, "--shard-size", "50kB", "--skip-bad")
    assert f"keeping {len(stopped.shards)} finished shards" in result.stderr
    assert stopped.order[-20].name in result.stdout
    assert len(keys(stopped.dest)) == 199


def test_what_was_skipped_before_the_stop_is_still_listed(tmp_path):
    stop = tmp_path / "stop"

    def make(number):
        if number == 190 and stop.exists():
            raise KeyboardInterrupt
        return {"bin": noise(1 // (number % 50), 2000)[: number + 1] + noise(number, 2000)}

    options = {"fn": make, "shard_size": "50kB", "workers": 0, "shuffle": False, "skip_bad": True}
    stop.touch()
    with pytest.raises(KeyboardInterrupt):
        shardkit.pack(range(200), tmp_path / "out", **options)
    stop.unlink()
    shutil.copytree(tmp_path / "out", tmp_path / "strict")
    with pytest.warns(UserWarning, match="Skipped 4"):
        assert shardkit.pack(range(200), tmp_path / "out", **options).kept_shards > 0
    with pytest.raises(shardkit.InputError, match="item 0 "):
        shardkit.pack(range(200), tmp_path / "strict", **options | {"skip_bad": False})


KILLED = """
    import os, pathlib, random, signal, sys, time, shardkit

    def make(number):
        out = pathlib.Path(sys.argv[1])
        if number == 150 and "KILL" in os.environ:
            while len((out / ".pack-journal").read_bytes().splitlines()) < 5:
                time.sleep(0.01)
            os.kill(os.getppid(), signal.SIGKILL)
        return [{"bin": random.Random(3 * number + n).randbytes(900)} for n in range(3)]

    done = shardkit.pack(range(200), sys.argv[1], fn=make, shard_size="30kB", shuffle=False)
    print(done.kept_shards)
"""


def test_a_kill_and_half_a_journal_give_the_bytes_of_an_unbroken_run(tmp_path, monkeypatch):
    def pack(name):
        process = start_script(tmp_path, KILLED, tmp_path / name)
        return process.communicate()[0], process.returncode

    with monkeypatch.context() as patch:
        patch.setenv("KILL", "1")
        assert pack("out")[1] == -signal.SIGKILL
    journal = tmp_path / "out" / ".pack-journal"
    os.truncate(journal, journal.stat().st_size // 2)
    assert int(pack("out")[0]) > 0
    assert int(pack("whole")[0]) == 0
    assert read_files(tmp_path / "out") == read_files(tmp_path / "whole")


def test_a_full_disk_is_one_message_and_the_next_run_carries_on(tmp_path):
    source = write_files(noise_files(tmp_path / "in", 100, 2000), {"z.dat": noise(0, 300_000)})
    command = ["pack", source, tmp_path / "out", "--shard-size", "50kB", "--no-shuffle"]
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100_000, 100_000))
    failed = run(*command, status=1, preexec_fn=limit, stdin=subprocess.DEVNULL)
    assert f"Cannot write {tmp_path}/out/shard-0" in failed.stderr
    assert not list((tmp_path / "out").glob("*partial"))
    assert "Carrying on" in run(*command).stderr
    assert len(keys(tmp_path / "out")) == 101


@pytest.mark.parametrize("change", ["nothing", "fn", "item", "item's file", "fn's file"])
def test_items_start_again_when_what_they_depend_on_changes(tmp_path, change):
    write_files(tmp_path, {"item.txt": b"old", "table.txt": b"old"})
    items = [(number, tmp_path / "item.txt") for number in range(200)]

    def pack(name, salt):
        def make(item):
            salts = salt + item[1].read_bytes() + table.read_bytes()
            return {"bin": salts + noise(item[0] + 0, 2000)}

        options = {"fn": make, "shuffle": False, **OPTIONS}
        return shardkit.pack(items, tmp_path / name, **options).kept_shards

    table, last = tmp_path / "table.txt", items[-1]
    items[-1] = ("bad", last[1])
    with pytest.raises(shardkit.InputError, match="item 199"):
        pack("out", b"old")
    items[-1] = last
    salt = b"new" if change == "fn" else b"old"
    items[0] = (-1 if change == "item" else 0, last[1])
    if "file" in change:
        (table if change == "fn's file" else last[1]).write_text("newer")
    assert (pack("out", salt) > 0) == (change == "nothing")
    pack("whole", salt)
    assert read_files(tmp_path / "out") == read_files(tmp_path / "whole")


def test_a_function_watches_the_files_that_it_names_or_holds_open(tmp_path):
    write_files(tmp_path, ["named.txt", "open.txt"])
    named = str(tmp_path / "named.txt")
    with open(tmp_path / "open.txt") as opened:
        assert set(stamp_function(lambda _: (named, opened)).files) == {named, opened.name}


def test_items_are_known_by_their_content():
    def item(number):
        return {"strided": np.full((4, 4), number)[::2].T, "tokens": [0] * 999, "f": lambda: 0}

    assert stamp_value(item(1)) == stamp_value(item(1)) != stamp_value(item(2))


def test_an_item_that_cannot_be_pickled_never_counts_as_unchanged():
    lock = threading.Lock()
    assert stamp_value(lock) != stamp_value(lock)


def pack_until_a_file_passes(size, source, dest, **options):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with pytest.raises(shardkit.StorageError, match="Cannot write"):
            shardkit.pack(source, dest, **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_source_that_is_read_in_order_carries_on_unless_it_changed(tmp_path, shuffle, changed):
    lines = [b'{"text": "%s"}\n' % noise(n, 500).hex().encode() for n in range(400)]
    lines[200] = b'{"text": "%s"}\n' % noise(0, 150_000).hex().encode()
    source = write_files(tmp_path / "in", {"a.jsonl": b"".join([lines[0], b"{bad\n", *lines[1:]])})
    options = {"shard_size": "20kB", "shuffle": shuffle, "skip_bad": True}
    pack_until_a_file_passes(100_000, source, tmp_path / "out", **options)
    if changed:
        (source / "a.jsonl").write_bytes((source / "a.jsonl").read_bytes().replace(b"0", b"1"))
    with pytest.warns(UserWarning, match="Skipped 1 bad"):
        resumed, _ = (
            shardkit.pack(source, tmp_path / name, **options) for name in ("out", "whole")
        )
    assert (resumed.kept_shards == 0) == changed
    assert read_files(tmp_path / "out") == read_files(tmp_path / "whole")


def as_csv(path, texts):
    path.write_text("n,text\n" + "".join(f"{n},x{text}\n" for n, text in enumerate(texts)))


def as_parquet(path, texts):
    pq.write_table(pa.table({"n": range(len(texts)), "text": texts}), path, row_group_size=50)


def as_tar(path, texts):
    with tarfile.open(path, "w") as archive:
        for n, text in enumerate(texts):
            member = tarfile.TarInfo(f"{path.stem}{n}.txt")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))


@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("write", [as_csv, as_parquet, as_tar])
def test_tables_and_tars_carry_on_unless_they_changed(tmp_path, write, shuffle, changed):
    first, second = (tmp_path / f"{name}.{write.__name__[3:]}" for name in "ab")
    texts = [noise(n, 500).hex() for n in range(400)]
    write(first, texts[:200])
    write(second, [noise(0, 150_000).hex(), *texts[200:]])
    options = {"shard_size": "20kB", "shuffle": shuffle}
    pack_until_a_file_passes(100_000, [first, second], tmp_path / "out", **options)
    if changed:
        write(first, texts[199::-1])
    resumed, _ = (
        shardkit.pack([first, second], tmp_path / name, **options) for name in ("out", "whole")
    )
    assert (resumed.kept_shards == 0) == changed
    assert read_files(tmp_path / "out") == read_files(tmp_path / "whole")
