"""Of two writers to one dataset, whoever ends well is published, and the other harms nothing."""

import subprocess
import sys
from pathlib import Path

import pytest

import shardkit
from shardkit.errors import ShardkitWarning
from tests.support.command import run
from tests.support.packing import wait_until
from tests.support.publishing import in_a_bucket, keys_after
from tests.support.s3 import on_minio, on_moto
from tests.support.uploads import files_in, uploading, write_dataset
from tools.faults import Fault, Refuse

pytestmark = pytest.mark.filterwarnings("ignore:--shard-size", "ignore:.*use of fork")


@in_a_bucket
@pytest.mark.parametrize("action", ["upload", "append"])
def test_a_writer_that_is_at_work_keeps_others_out(place, action, short_lease):
    first, second = place.writer("first", action), place.writer("second", action)
    with (
        place.held_up(lambda: first.run(place.url), "put", "shard", silent=False) as status,
        pytest.raises(shardkit.InputError, match=r"Another \w+ is writing"),
    ):
        second.run(place.url)
    assert status == [0]
    assert place.holds_only(first.keys)


def test_two_uploads_to_one_folder(tmp_path):
    first, second = (write_dataset(tmp_path / str(seed), seed=seed) for seed in range(2))
    with uploading(first, tmp_path / "out", "--limit-rate", "1kB"):
        wait_until(lambda: list(tmp_path.glob("out/*.shard.partial")))
        with pytest.raises(shardkit.InputError, match="Another upload is writing"):
            shardkit.upload(second, tmp_path / "out")
        assert "Another upload" in run("recover", tmp_path / "out", "--discard", status=1).stderr
    shardkit.upload(second, tmp_path / "out")
    assert files_in(tmp_path / "out") == files_in(second)


@in_a_bucket
@pytest.mark.parametrize(
    ("action", "on", "key", "is_recorded"),
    [
        ("upload", "put", "shard", False),
        ("append", "put", "shard", False),
        ("append", "put", "manifest", True),
        ("overwrite", "copy", "shard", True),
        ("overwrite", "delete", "/shard-000002", True),
    ],
)
@pytest.mark.slow
def test_a_silent_writers_request_lands_after_another_took_over(
    place, action, on, key, is_recorded, short_lease
):
    old = [] if action == "upload" else place.holding("old")
    slow, quick = place.writer("slow", action, 3), place.writer("quick", "append")
    with place.held_up(lambda: slow.run(place.url), on, key, silent=True) as status:
        quick.run(place.url)
    assert status == [0 if is_recorded else 1]
    assert place.holds_only([*(keys_after(slow, old) if is_recorded else old), *quick.keys])


@in_a_bucket
def test_a_late_request_cannot_replace_a_leftover_that_has_since_been_published(place, short_lease):
    killed, slow = place.writer("killed", "append"), place.writer("slow", "append")
    assert place.killed(lambda: killed.run(place.url), 0, after="shard-000000.tar.zst")
    with place.held_up(lambda: slow.run(place.url), "put", "shard", silent=True) as status:
        killed.run(place.url)
    assert status == [1]
    assert place.holds_only(killed.keys)


@in_a_bucket
def test_a_writer_that_was_replaced_does_not_call_that_damage(place, short_lease):
    place.holding("old")
    slow, quick = place.writer("slow", "append", 2), place.writer("quick", "overwrite", 8)

    def work():
        with pytest.raises(shardkit.StorageError, match="Another writer took over"):
            slow.run(place.url)

    with place.held_up(work, "get", "shard", silent=True) as status:
        quick.run(place.url)
    assert status == [0]
    assert place.holds_only(quick.keys)


class IgnoreConditions(Fault):
    def on_request(self, request, body):
        del request.headers["If-Match"], request.headers["If-None-Match"]
        return body


@on_moto
@pytest.mark.parametrize("kind", ["ignores", "rejects"])
def test_a_store_without_conditional_writes_is_noticed(kind, tmp_path, remote, proxy):
    def reject(request):
        is_conditional = {"If-Match", "If-None-Match"} & set(request.headers)
        return Refuse(501, "NotImplemented") if is_conditional else None

    proxy.rules.append(reject if kind == "rejects" else lambda _: IgnoreConditions())
    for seed in range(2):
        dataset = write_dataset(tmp_path / str(seed), seed=seed)
        with pytest.warns(ShardkitWarning, match="does not honour conditional writes"):
            shardkit.upload(dataset, remote.url, overwrite=True)
        assert remote.files() == files_in(dataset)


@in_a_bucket
@pytest.mark.parametrize("action", ["pack", "upload"])
def test_a_lone_writer_pays_a_fixed_few_requests_for_the_protocol(place, action):
    place.writer("new", action, 20).run(place.url)
    renewals = (place.proxy.requests[-1].began - place.proxy.requests[0].began) // 3
    assert len(place.proxy.seen(key=".publish.json")) <= 7 + renewals


@on_minio
def test_a_short_soak(s3):
    command = [sys.executable, "-m", "tools.rivals", "--rounds", "3"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert "3 rounds, 0 failed" in done.stdout, done.stdout + done.stderr
