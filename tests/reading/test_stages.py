"""WebDataset's stages on a stream and after a loader, and what batches look like."""

import gzip
import pickle

import numpy as np
import pytest
import torch
import webdataset as wds

import shardkit
from tests.support.numbered import flat, number_of
from tests.support.ranks import Layout, loaders, train
from tests.support.tables import Tables


def stream_of(folder, samples):
    with shardkit.Writer(folder) as writer:
        for number, sample in enumerate(samples):
            writer.write({"__key__": str(number), **sample})
    return shardkit.Stream(folder, shuffle=False)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_default_collate_stacks_what_it_can_and_lists_the_rest(tmp_path, workers):
    samples = [
        {
            "cls": n,
            "npy": np.full((2, 3), n, ">u2"),
            "large.npy": np.full(100_000, n, np.float32),
            "ragged.npy": np.zeros(n),
            "big.json": 2**70 + n,
            "json": {"n": n},
            "txt": "text",
        }
        for n in range(3)
    ]
    samples[1]["extra.cls"] = 7
    [batch] = shardkit.Loader(stream_of(tmp_path, samples).decode(), 3, num_workers=workers)
    assert torch.equal(batch["cls"], torch.tensor([0, 1, 2]))
    assert (batch["npy"].shape, batch["npy"][:, 0, 0].tolist()) == ((3, 2, 3), [0, 1, 2])
    assert batch["large.npy"][:, -1].tolist() == [0, 1, 2]
    assert [len(array) for array in batch["ragged.npy"]] == [0, 1, 2]
    assert batch["big.json"] == [2**70, 2**70 + 1, 2**70 + 2]
    assert batch["json"] == [{"n": 0}, {"n": 1}, {"n": 2}]
    assert batch["extra.cls"] == [None, 7, None]
    assert (batch["txt"], batch["__key__"]) == (["text"] * 3, ["0", "1", "2"])


@pytest.mark.parametrize("workers", [0, 1])
def test_images_become_one_tensor(tmp_path, workers):
    samples = [{"png": np.full((4, 5, 3), 51 * n, np.uint8), "cls": n} for n in range(4)]
    stream = stream_of(tmp_path, samples).decode("torchrgb8").to_tuple("jpg;png", "cls")
    [(images, labels)] = shardkit.Loader(stream, batch_size=4, num_workers=workers)
    assert images.shape == (4, 3, 4, 5)
    assert torch.equal(images[:, 0, 0, 0], (51 * labels).to(torch.uint8))


@pytest.mark.parametrize("field", ["pkl", "pickle", "pyd", "pth", "x.pkl", "pkl.gz"])
def test_decode_runs_no_code_from_the_data(tmp_path, field):
    data = pickle.dumps([1])
    stream = stream_of(tmp_path, [{field: gzip.compress(data) if "gz" in field else data}])
    with pytest.raises(shardkit.InputError, match="runs code"):
        list(stream.decode())
    trusting = wds.handle_extension("pkl pickle pyd pth", pickle.loads)
    assert [sample[field] for sample in stream.decode(trusting)] == [[1]]


def test_xdecode_runs_no_code_either(tmp_path):
    with pytest.raises(shardkit.InputError, match="runs code"):
        list(stream_of(tmp_path, [{"pyd": pickle.dumps(1)}]).xdecode())


def test_a_decoding_error_names_the_sample(tmp_path):
    stream = stream_of(tmp_path, [{"png": b"no picture"}]).decode("pil")
    with pytest.raises(Exception, match="Field 'png' of sample '0'"):
        list(shardkit.Loader(stream))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("batched", [4]),
        ("listed", [4]),
        ("shuffle", [10]),
        ("slice", [5]),
        ("mcached", []),
        ("repeat", [2]),
        ("with_epoch", [5]),
    ],
)
def test_a_stage_across_samples_is_refused(dataset_of, name, arguments):
    stream = getattr(shardkit.Stream(dataset_of(10)), name)(*arguments)
    with pytest.raises(shardkit.InputError, match=f"`{name}` stage. Remove it: "):
        shardkit.Loader(stream)
    with pytest.raises(shardkit.InputError, match=name):
        stream.get_batch(1)
    with pytest.raises(shardkit.InputError, match="number of batches"):
        getattr(shardkit.Loader(shardkit.Stream(dataset_of(10))), name)(*arguments)


def test_a_later_stage_must_keep_the_number_of_batches(dataset_of):
    [loader] = loaders(dataset_of(10), Layout())
    assert list(loader.map(len)) == [4, 3, 3]
    for change in (loader.unbatched, loader.unlisted, lambda: loader.select(bool)):
        with pytest.raises(shardkit.InputError, match="number of batches"):
            change()
    with pytest.raises(shardkit.InputError, match="number of batches"):
        list(loader.map(lambda _: None))


@pytest.mark.parametrize(
    "option",
    [{"in_order": False}, {"shuffle": True}, {"sampler": [0]}, {"arrays": "jax"}, {"threads": -1}],
)
def test_options_that_would_break_the_order_are_refused(dataset_of, option):
    with pytest.raises(shardkit.InputError, match=next(iter(option))):
        shardkit.Loader(shardkit.Stream(dataset_of(10)), **option)


def one_in_ten(stream):
    return stream.select(lambda sample: number_of(sample) % 10 == 0)


def test_on_one_rank_an_emptied_batch_is_left_out(dataset_of):
    batches, state = train(loaders(dataset_of(103), Layout(), stages=one_in_ten))
    assert (sorted(flat(batches)), state["epoch"]) == (list(range(0, 103, 10)), 1)


def test_on_several_ranks_an_emptied_batch_is_a_counted_repeat(dataset_of):
    ranks = loaders(dataset_of(103), Layout(ranks=2), stages=one_in_ten)
    batches, _ = train(ranks)
    assert len(batches) == 2 * len(ranks[0])
    assert set(flat(batches)) == set(range(0, 103, 10))
    assert len(flat(batches)) == 11 + sum(loader.stats()["repeated"] for loader in ranks)


def test_a_lane_with_nothing_left_points_to_subset(dataset_of):
    ranks = loaders(dataset_of(10), Layout(ranks=2), stages=one_in_ten)
    with pytest.raises(shardkit.InputError, match=r"ds\.subset"):
        train(ranks)


@pytest.mark.parametrize("workers", [0, 2])
def test_stats_include_the_workers(dataset_of, workers):
    folder = dataset_of(50, 50)
    [loader] = loaders(folder, Layout(workers=workers), shuffle_bytes=20_000)
    list(loader)
    stats, shards = loader.stats(), shardkit.Dataset(folder).manifest["shards"]
    assert (stats["samples"], stats["batches"], stats["skipped"]) == (100, 25, 0)
    assert stats["bytes_per_second"] * stats["seconds"] == pytest.approx(100 * 2048)
    assert stats["fetched_bytes"] == pytest.approx(sum(s["bytes"] for s in shards), rel=0.3)
    assert 0 < stats["wait_p50"] <= stats["wait_p95"] <= stats["wait_p99"]
    assert 0 < stats["supply_efficiency"] < 1


def test_a_single_rank_with_nothing_left_points_to_subset(dataset_of):
    with pytest.raises(shardkit.InputError, match="subset"):
        list(shardkit.Loader(shardkit.Stream(dataset_of(10)).select(lambda _: False), 4))


def test_a_stage_leaves_the_null_masks_of_a_stack_as_they_are(tmp_path):
    table = Tables(tmp_path).pack({"f1": [1, None, 3], "f2": [None, 2, 3]}, stack="x=f*")
    stream = shardkit.Stream(table, shuffle=False)
    for source in (stream, stream.select(bool)):
        [batch] = shardkit.Loader(source, 3)
        assert batch["__null__"]["x"].tolist() == [[False, True], [True, False], [False, False]]


def in_pairs(samples):
    yield from zip(samples, samples, strict=False)


def test_a_stage_that_may_buffer_is_named_with_the_loss_and_the_alternative(dataset_of):
    stream = shardkit.Stream(dataset_of(10)).compose(in_pairs)
    with pytest.warns(UserWarning, match=r"stage `.*in_pairs`.*they are lost.*`map`"):
        shardkit.Loader(stream, 3)
    with pytest.warns(UserWarning, match=r"stage `.*in_pairs`.*a resume loses them.*`map`"):
        stream.state_dict()


@pytest.mark.parametrize("stage", [in_pairs, wds.batched(4)])
def test_a_checkpoint_warns_of_a_stage_that_a_copy_of_the_stream_runs(dataset_of, stage):
    stream = shardkit.Stream(dataset_of(10))
    next(iter(stream.compose(stage)))
    with pytest.warns(UserWarning, match="stage `.*(in_pairs|batched)`"):
        stream.state_dict()


@pytest.mark.filterwarnings("error")
def test_stages_that_take_one_sample_at_a_time_pass_in_silence(dataset_of):
    stream = shardkit.Stream(dataset_of(10)).decode().select(bool).random_map(lambda s, _: s)
    stream = stream.map_dict(cls=abs).rename(label="cls").compose(wds.map(dict))
    stream = stream.to_tuple("label").map_tuple(int)
    stream.get_batch(10)
    stream.batched(2).state_dict()
    assert len(list(shardkit.Loader(stream, 5))) == 2


@pytest.mark.parametrize("options", [{}, {"threads": 2}, {"num_workers": 1}], ids=str)
def test_samples_that_a_stages_handler_drops_are_counted(tmp_path, options):
    samples = [{"json": b"{" if number % 4 == 0 else b"1"} for number in range(12)]
    stream = stream_of(tmp_path, samples).decode(handler=wds.ignore_and_continue)
    loader = shardkit.Loader(stream.select(lambda s: s["__key__"] != "1"), 4, **options)
    assert (sum(len(batch["json"]) for batch in loader), loader.stats()["skipped"]) == (8, 3)


def test_a_null_under_a_stage_makes_a_list_and_to_tuple_says_so(tmp_path):
    stream = shardkit.Stream(Tables(tmp_path).pack({"x": [1, 2, None, 4]}), shuffle=False)
    whole, holed = (batch["x"] for batch in shardkit.Loader(stream.select(bool), 2))
    assert (whole.tolist(), holed) == ([1, 2], [None, 4])
    with pytest.raises(ValueError, match="'x' is null"):
        list(stream.to_tuple("x"))
    assert list(stream.to_tuple("x", none_is_error=False))[2] == (None,)


@pytest.mark.parametrize("workers", [0, 1])
def test_numpy_batches_hold_what_torchs_do(tmp_path, workers):
    samples = [{"cls": n, "npy": np.full(3, n, ">u2"), "txt": "text"} for n in range(3)]
    table = Tables(tmp_path).pack({"cls": [0, 1, 2], "txt": ["text"] * 3})
    for stream in (stream_of(tmp_path / "samples", samples).decode(), shardkit.Stream(table)):
        stream.set_epoch(0)
        [tensors] = shardkit.Loader(stream, 3)
        stream.set_epoch(0)
        [arrays] = shardkit.Loader(stream, 3, num_workers=workers, arrays="numpy")
        assert (type(arrays["cls"]), arrays["txt"]) == (np.ndarray, ["text"] * 3)
        for name in tensors.keys() & {"cls", "npy"}:
            np.testing.assert_array_equal(arrays[name], tensors[name].numpy(), strict=True)
