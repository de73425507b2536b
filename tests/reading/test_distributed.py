"""Real distributed jobs, and processes that only look like one."""

import json
import os
import shutil
import subprocess
import sys
import warnings
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest
import torch.distributed as dist
from torch.utils.data import DataLoader

import shardkit
from tests.support.numbered import flat, numbers_of, write_numbered
from tests.support.orders import KINDS, loader_of
from tests.support.ranks import Layout, loaders, train
from tests.support.warm import Job, on_ranks
from tools.loopback import HOST, free_port

pytestmark = pytest.mark.slow


def torchrun(processes, *arguments):
    script = Path(__file__).with_name("ddp_job.py")
    return Job("torchrun", f"--nproc-per-node={processes}", script, *arguments)


def test_a_killed_job_resumes_on_the_same_and_on_more_processes(dataset_of, bucket, tmp_path):
    shardkit.upload(dataset_of(100, 70, 33), bucket)

    def finished(processes, name):
        torchrun(processes, bucket, tmp_path / name).check()
        return json.loads((tmp_path / name).read_text())

    assert "SIGKILL" in torchrun(2, bucket, tmp_path / "two", 7).wait()[1]
    assert len(json.loads((tmp_path / "two").read_text())["trained"]) == 70
    shutil.copy(tmp_path / "two", tmp_path / "three")
    assert sorted(finished(3, "three")["trained"]) == list(range(203))
    assert finished(2, "two") == finished(2, "unbroken")


def refusal(stream, batch_size=4):
    try:
        list(shardkit.Loader(stream, batch_size))
    except shardkit.ShardkitError as error:
        return str(error)
    return ""


def disagree(folder):
    rank = dist.get_rank()
    said = {
        "seed": refusal(shardkit.Stream(folder, seed=rank)),
        "batch_size": refusal(shardkit.Stream(folder), 4 + rank),
    }
    dist.barrier()
    early = shardkit.Stream(folder)
    dist.barrier()
    if rank == 0:
        write_numbered(folder, [20], append=True)
    dist.barrier()
    said["120 samples"] = refusal(shardkit.Stream(folder) if rank else early)
    dist.barrier()
    return said


def test_ranks_that_disagree_are_told(tmp_path):
    first, second = on_ranks(2, disagree, write_numbered(tmp_path, [100]))
    for difference in first:
        said = first[difference] + second[difference]
        assert "The ranks disagree" in said
        assert difference in said


def validate_alone_between_epochs(folder):
    dataset, seen = shardkit.Dataset(folder), []
    loader = shardkit.Loader(shardkit.Stream(dataset), 4, collate_fn=numbers_of)
    for _ in range(2):
        if dist.get_rank() == 0:
            assert not refusal(shardkit.Stream(dataset[:30], seed=5), 7)
        dist.barrier()
        seen += flat(loader)
    return seen


def test_a_loop_on_one_rank_alone_neither_waits_nor_counts_as_disagreeing(dataset_of):
    seen = on_ranks(2, validate_alone_between_epochs, dataset_of(50))
    assert sorted(flat(seen)) == sorted([*range(50)] * 2)


@pytest.mark.parametrize("variable", ["SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"])
def test_tasks_with_no_process_group_are_warned_and_read_everything(
    dataset_of, monkeypatch, variable
):
    monkeypatch.setenv(variable, "2")
    monkeypatch.setenv("SLURM_PROCID", "1")
    for read in (list, shardkit.Loader, lambda stream: stream.get_batch(10)[0]):
        with pytest.warns(UserWarning, match=f"{variable}=2.*rank="):
            assert len(list(read(shardkit.Stream(dataset_of(10))))) == 10
    with warnings.catch_warnings(action="error"):
        assert len(list(shardkit.Stream(dataset_of(10), rank=0, world_size=1))) == 10
        monkeypatch.setenv(variable, "1")
        assert len(list(shardkit.Stream(dataset_of(10)))) == 10


def warn_as_a_task(_):
    os.environ["SLURM_NTASKS"] = "2"
    warnings.filterwarnings("error", "This process is one of several")


@pytest.mark.parametrize("start", ["fork", "forkserver"])
def test_the_workers_of_torchs_own_loader_warn_too(dataset_of, start):
    options = {"multiprocessing_context": start, "worker_init_fn": warn_as_a_task}
    with pytest.raises(UserWarning, match="rank="):
        list(DataLoader(shardkit.Stream(dataset_of(10)), num_workers=1, **options))


def test_processes_of_jax_distributed_are_warned(dataset_of):
    script = """
import sys; sys.modules["torch"] = None
import jax, shardkit
folder, address, process = sys.argv[1:]
jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
list(shardkit.Stream(folder))
"""
    command = [sys.executable, "-c", script, dataset_of(10), f"{HOST}:{free_port()}"]
    jobs = [subprocess.Popen([*command, n], stderr=subprocess.PIPE, text=True) for n in "01"]
    assert ["rank=" in job.communicate()[1] for job in jobs] == [True, True]


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled", "ignore:Detected an existing")
@pytest.mark.parametrize("partial", [False, True])
def test_torch_distributed_checkpoint_keeps_every_kind_of_position(dataset_of, tmp_path, partial):
    import torch.distributed.checkpoint as dcp

    def carry(saved, *new):
        dcp.save({"data": saved}, checkpoint_id=tmp_path)
        for each in new:
            planner = dcp.DefaultLoadPlanner(allow_partial_load=partial)
            dcp.load({"data": each}, checkpoint_id=tmp_path, planner=planner)
            assert each.state_dict() == saved.state_dict()
        return new

    folder, seen = dataset_of(50, 53), []
    ranks = loaders(folder, Layout())
    for layout, steps in [(Layout(2), 3), (Layout(3, 0, 2), 2), (Layout(), None), (Layout(2), 0)]:
        ranks = carry(ranks[0], *loaders(folder, layout))
        seen += flat(train(ranks, steps)[0])
    assert (sorted(seen), ranks[0].state_dict()["epoch"]) == (list(range(103)), 1)

    stream = shardkit.Stream(folder)
    samples = iter(stream)
    list(islice(samples, 7))
    [resumed] = carry(stream, shardkit.Stream(folder))
    assert list(resumed) == list(samples)
    stream.get_batch(9)
    [resumed] = carry(stream, shardkit.Stream(folder))
    assert resumed.get_batch(200) == stream.get_batch(200)


def save_every_kind(documents, output):
    import torch.distributed.checkpoint as dcp

    seen = {}
    for kind in KINDS:
        loader = loader_of(kind, documents)
        first_epoch = flat(loader)
        seen[kind] = first_epoch, flat(islice(loader, 1))
        dcp.save({"data": loader}, checkpoint_id=output / kind)
    return seen


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_torchs_checkpoint_takes_mixes_buckets_and_rows_to_other_ranks(documents, tmp_path):
    import torch.distributed.checkpoint as dcp

    ranks = on_ranks(2, save_every_kind, documents, tmp_path)
    for kind in KINDS:
        plain, resumed = loader_of(kind, documents), loader_of(kind, documents)
        dcp.load({"data": resumed}, checkpoint_id=tmp_path / kind)
        seen = flat(flat(rank[kind] for rank in ranks)) + flat(resumed)
        assert len(seen) == len(whole := flat(plain) + flat(plain)), kind
        counts = Counter(seen)
        if kind.startswith("mix"):  # Other lanes take other samples of a pass that is not over.
            assert sorted(counts.values()) == sorted(Counter(whole).values()), kind
        else:
            assert counts == Counter(whole), kind


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled", "ignore:Detected an existing")
@pytest.mark.parametrize("kind", KINDS)
def test_flattened_keys_depend_on_neither_position_nor_sources(documents, tmp_path, kind):
    import torch.distributed.checkpoint as dcp

    def keys(loader):
        dcp.save({"data": loader}, checkpoint_id=tmp_path)
        return set(dcp.FileSystemReader(tmp_path).read_metadata().state_dict_metadata)

    loader = loader_of(kind, documents)
    first = keys(loader)
    assert all(keys(loader) == first for _ in range(2) for _ in loader)
    if kind.startswith("mix"):
        other = shardkit.Loader(shardkit.Stream(shardkit.Mix(dict.fromkeys("xyz", documents))))
        other.load_state_dict(loader.state_dict())
        next(iter(other))
        assert keys(other) == first
