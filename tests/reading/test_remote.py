"""Reading from S3, through a link that fails and counts."""

import pytest
from torch.utils.data import DataLoader

import shardkit
from tests.support.numbered import flat, number_of, numbers_of, write_numbered
from tests.support.ranks import Layout, loaders, train
from tools.faults import CutReply, FlipReply, LoseReply, Refuse, Stall

SAMPLES, SAMPLE_BYTES, BLOCK_SAMPLES = 1600, 10_000, 4
WINDOWS = {"shuffle_bytes": 200_000}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("large"), [SAMPLES // 4] * 4, size=SAMPLE_BYTES)


@pytest.fixture
def large(folder, bucket, proxy):
    shardkit.upload(folder, bucket)
    proxy.reset()
    return shardkit.Dataset(bucket)


@pytest.fixture
def small(dataset_of, bucket, proxy):
    shardkit.upload(dataset_of(40, 40, 20), bucket)
    return shardkit.Dataset(bucket, storage_options={"timeout": "1s", "retry_for": "20s"})


def fetched(proxy):
    proxy.wait_until_idle()
    return sum(request.reply_bytes for request in proxy.seen("get", "shard-"))


# The last byte is flipped, since the request for an index starts with some that nothing reads.
@pytest.mark.parametrize(
    "fault",
    [CutReply(), Stall(0.5), Stall(), LoseReply(), FlipReply(at=-1), Refuse(429), Refuse(503)],
    ids=lambda fault: type(fault).__name__,
)
@pytest.mark.parametrize("after", [0, 10], ids=["index", "block"])
def test_a_failed_request_is_sent_again(small, proxy, fault, after):
    proxy.inject(fault, on="get", after=after, times=2)
    [loader] = loaders(small, Layout(), shuffle_bytes=50_000)
    assert sorted(flat(loader)) == list(range(100))
    assert len(proxy.seen("get", "shard-")) > 3 + 25  # Indexes and blocks.


def test_retries_are_counted_in_the_workers(small, bucket, proxy):
    patient = shardkit.Dataset(bucket)  # Or a busy machine would add retries of its own.
    proxy.inject(CutReply(), on="get", after=10, times=3)
    [loader] = loaders(patient, Layout(workers=2), shuffle_bytes=50_000)
    assert (len(flat(loader)), loader.stats()["retries"]) == (100, 3)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_store_that_stays_down_raises(small, bucket, proxy, workers):
    dataset = shardkit.Dataset(bucket, storage_options={"retry_for": "0.5s"})
    proxy.inject(Refuse(503), on="get", after=10, times=None)
    with pytest.raises(shardkit.StorageError, match="shard-"):
        train(loaders(dataset, Layout(workers=workers), shuffle_bytes=50_000))


def test_a_shard_deleted_from_the_store_is_named(small, bucket, s3_client):
    s3_client.delete_object(Bucket=bucket[len("s3://") :], Key="shard-000001.tar.zst")
    with pytest.raises(shardkit.CorruptDataError, match=r"shard-000001\.tar\.zst"):
        list(shardkit.Stream(small))


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_workers_get_the_right_bytes_after_the_parent_has_read(small, bucket, proxy, start):
    # A fork server keeps the environment of whichever test started it.
    small = shardkit.Dataset(bucket, storage_options={"endpoint_url": proxy.url})
    assert numbers_of(small.__getitems__(range(100))) == list(range(100))
    options = {"num_workers": 2, "multiprocessing_context": start, "collate_fn": numbers_of}
    stream = shardkit.Stream(small, shuffle_bytes=50_000)
    open_pass = iter(stream)
    next(open_pass)
    assert sorted(flat(shardkit.Loader(stream, 4, **options))) == list(range(100))
    if start == "fork":
        assert flat(DataLoader(small, 3, **options)) == list(range(100))


def test_a_sample_costs_one_request_once_the_index_is_known(large, proxy):
    assert number_of(large[0]) == 0
    assert len(proxy.seen("get", "shard-")) == 2
    assert number_of(large["1599"]) == 1599
    proxy.reset()
    assert [number_of(large[700]), number_of(large["77"])] == [700, 77]
    assert len(proxy.seen()) == 2
    assert fetched(proxy) < 2 * 1.05 * BLOCK_SAMPLES * SAMPLE_BYTES


def test_all_ranks_together_fetch_the_dataset_once(large, proxy):
    batches, _ = train(loaders(large, Layout(4, 2, 10), **WINDOWS))
    assert sorted(flat(batches)) == list(range(SAMPLES))
    assert fetched(proxy) <= 1.05 * sum(shard["bytes"] for shard in large.manifest["shards"])


@pytest.mark.parametrize("ranks", [2, 3])
def test_resuming_fetches_the_unread_rest_and_the_open_windows(folder, large, proxy, ranks):
    before, state = train(loaders(folder, Layout(2, 0, 10), **WINDOWS), steps=72)
    after, _ = train(loaders(large, Layout(ranks, 0, 10), state, **WINDOWS))
    assert sorted(flat(before + after)) == list(range(SAMPLES))
    open_windows = 2 if ranks == 2 else 2 + 3
    assert fetched(proxy) <= SAMPLES // 10 * SAMPLE_BYTES + open_windows * WINDOWS["shuffle_bytes"]


def test_a_view_fetches_no_block_that_it_does_not_need(large, proxy):
    chosen = [0, 1, 50, 1203]
    assert sorted(numbers_of(shardkit.Stream(large.subset(chosen), **WINDOWS))) == chosen
    assert len(proxy.seen("get", "shard-")) == 2 + 3


def test_neighbouring_blocks_share_a_request(large, proxy):
    assert numbers_of(shardkit.Stream(large, shuffle=False)) == list(range(SAMPLES))
    assert len(proxy.seen("get", "shard-")) < SAMPLES // BLOCK_SAMPLES // 10
