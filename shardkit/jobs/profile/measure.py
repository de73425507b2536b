"""A whole profile."""

import warnings

from shardkit.dataset.dataset import Dataset, view_of
from shardkit.errors import InputError
from shardkit.format.manifest import ROWS_LAYOUT
from shardkit.jobs.profile.decoding import BySuffix
from shardkit.jobs.profile.figures import Profile, Row, Settings
from shardkit.jobs.profile.runs import median_run, run_loader
from shardkit.jobs.profile.stages import time_stages
from shardkit.jobs.profile.verdict import Evidence, judge
from shardkit.progress import SILENT, Progress
from shardkit.reading.loader import Loader
from shardkit.reading.stream import Stream
from shardkit.threads import usable_cores

_RUNS = 3
_BATCH_SAMPLES, _BATCH_ROWS = 64, 4096


def profile(dataset: Dataset, settings: Settings, progress: Progress = SILENT) -> Profile:
    shards = view_of(dataset).catalog
    if not len(dataset):
        raise InputError(f"There is no sample to profile in {shards.store.url}.")
    is_table = shards.manifest.layout == ROWS_LAYOUT
    batch_size = min(
        settings.batch_size or (_BATCH_ROWS if is_table else _BATCH_SAMPLES), len(dataset)
    )
    decode = BySuffix({} if is_table else dataset[0])
    progress.start("Profiling", 1 + _RUNS * len(settings.workers), "runs")
    # First, while no run has brought blocks into memory or left requests on the link.
    stage_seconds = time_stages(shards, decode, batch_size)
    progress.advance(1)
    runs: dict[int, list[Row]] = {workers: [] for workers in settings.workers}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This DataLoader will create")
        # The counts take turns, so that a change in the machine's load strikes them alike.
        for seed in range(_RUNS):
            for workers in settings.workers:
                stream = Stream(dataset, seed=seed, rank=0, world_size=1)
                stream = stream if is_table else stream.map(decode)
                loader = Loader(stream, batch_size, num_workers=workers)
                runs[workers].append(run_loader(loader, workers, settings))
                progress.advance(1)
    rows = list(map(median_run, runs.values()))
    evidence = Evidence(
        manifest=shards.manifest,
        remote=shards.remote and not shards.wrappers,
        cores=usable_cores(),
        batch_size=batch_size,
        step_seconds=settings.step_seconds,
        rows=rows,
        stage_seconds=stage_seconds,
    )
    verdict = judge(evidence)
    return Profile(
        shards.store.url, batch_size, settings.step_seconds, rows, stage_seconds, verdict
    )
