"""One dataset in a folder or a bucket, and writers that are killed or held up there."""

import multiprocessing
import os
import threading
import warnings
from contextlib import contextmanager
from itertools import count

import pytest

import shardkit
from shardkit.storage.opening import open_store
from shardkit.transfer.publish import lease
from shardkit.transfer.publish.fence import LeaseTimes
from tools.faults import HoldUntil
from tools.rivals.writers import SHORT_LEASE, Writer, at_each_disk_step, die

_NO_WAITING = LeaseTimes(lasts=0, margin=-60)

in_both = pytest.mark.parametrize("place", ["folder", "minio"], indirect=True)
in_a_bucket = pytest.mark.parametrize("place", ["minio"], indirect=True)


@pytest.fixture
def short_lease(monkeypatch):
    """Writers in this process and its forks take over from one that is silent for 3.5 s."""
    monkeypatch.setattr(lease, "TIMES", SHORT_LEASE)


@pytest.fixture
def place(request, tmp_path, monkeypatch):
    if request.param == "folder":
        return Place(str(tmp_path / "out"), tmp_path, None, monkeypatch)
    request.getfixturevalue("s3_servers")("minio")
    root, proxy = request.getfixturevalue("bucket"), request.getfixturevalue("proxy")
    return Place(root, tmp_path, proxy, monkeypatch)


class Place:
    def __init__(self, root, folder, proxy, monkeypatch):
        self.folder, self.proxy, self._monkeypatch = folder, proxy, monkeypatch
        self._urls = (f"{root}/{number}" for number in count())
        self._machines = count()
        self.start_afresh()

    def start_afresh(self):
        self.url = next(self._urls)

    def writer(self, name, action, samples=5):
        """Two samples make a shard."""
        writer = Writer(name, action, samples, self.folder)
        if not (self.folder / f"{name}.jsonl").exists():
            writer.prepare()
        return writer

    def holding(self, name, samples=5):
        """Publish a dataset, and return its keys."""
        writer = self.writer(name, "upload", samples)
        writer.run(self.url)
        return writer.keys

    def move_to_a_new_machine(self, *, waits=False):
        """Unless it `waits`, it takes the lease of a dead writer at once."""
        self._monkeypatch.setenv("XDG_CACHE_HOME", str(self.folder / f"m{next(self._machines)}"))
        if not waits:
            self._monkeypatch.setattr(lease, "TIMES", _NO_WAITING)

    def keys(self):
        return [sample["__key__"] for sample in shardkit.Dataset(self.url)]

    def names(self):
        return {found.name for found in open_store(self.url).list()}

    def holds_only(self, keys):
        shards = {shard["name"] for shard in shardkit.Dataset(self.url).manifest["shards"]}
        assert (self.keys(), self.names()) == (keys, {*shards, "manifest.json"})
        return shardkit.verify(self.url).ok

    def killed(self, work, step, *, after=None):
        """Run `work` in a process that dies at a write, and return whether it got that far.

        Writes count from 0; or with `after`, from the one that ends in that name.
        """
        steps = None if after else count()

        def is_time(name):
            nonlocal steps
            if steps is None and name.endswith(after):
                steps = count()
            return steps is not None and next(steps) == step

        def rule(request):
            strikes = request.method not in ("GET", "HEAD") and is_time(request.key)
            return HoldUntil(process.kill) if strikes else None

        def run():
            if not self.proxy:
                at_each_disk_step(self.url, lambda name: is_time(name) and die())
            work()

        process = _fork(run)
        with self._ruled(rule):
            process.start()
            process.join()
        assert process.exitcode in (0, -9)
        return process.exitcode != 0

    @contextmanager
    def held_up(self, work, on, key, *, silent):
        """Run `work` on another machine, with one request held back until the block ends.

        If it is `silent`, so are all its later ones. Yields a list that then gets its exit status.
        """
        reached, released, status = threading.Event(), threading.Event(), []

        def rule(request):
            if reached.is_set():
                is_held = silent and "app/slow" in (request.headers["User-Agent"] or "")
            elif is_held := request.operation == on and key in request.key:
                reached.set()
            return HoldUntil(released.wait) if is_held else None

        def run():
            os.environ.update(XDG_CACHE_HOME=str(self.folder / "slow"), AWS_SDK_UA_APP_ID="slow")
            work()

        process = _fork(run)
        with self._ruled(rule):
            process.start()
            try:
                assert reached.wait(60)
                yield status
            finally:
                released.set()
                process.join()
        status.append(process.exitcode)

    @contextmanager
    def _ruled(self, rule):
        if self.proxy:
            self.proxy.rules.append(rule)
        yield
        if self.proxy:
            self.proxy.wait_until(lambda: all(request.ended for request in self.proxy.requests))
            self.proxy.rules.remove(rule)


def keys_after(writer, keys):
    return [key for key, _ in writer.applied_to([(key, "") for key in keys])]


def _fork(work):
    def run():
        warnings.simplefilter("ignore")
        try:
            work()
        except shardkit.ShardkitError:
            os._exit(1)
        except BaseException:
            os._exit(2)
        os._exit(0)

    return multiprocessing.get_context("fork").Process(target=run)
