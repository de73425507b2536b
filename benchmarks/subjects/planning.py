"""Planning an epoch at a scale that no one machine holds, by simulation.

The real planner runs on made-up shard and block sizes, with no I/O. Time and memory are one
worker's, up to its first window. For the balance, half of 64 shards of 256 MB hold samples of
110 kB and half of 1.1 kB, on 8 ranks x 4 workers; the figure is the busiest rank's bytes over the
mean, in each of five epochs.
"""

import time
import tracemalloc

import numpy as np

from benchmarks.frame import AtMost, Bench, Call
from shardkit.plan.batches import BatchLayout
from shardkit.plan.cursor import Cursor, Plan
from shardkit.plan.sequence import BlockSizes, EpochSequence, Population, ShuffleConfig

PUBLISHED = False
BLOCKS, BLOCK_BYTES = 244, 2**20
DEFAULTS = ShuffleConfig(shuffle=True, seed=0, shuffle_bytes=64 * 10**6, shuffle_shards=64)


def run(bench: Bench) -> None:
    work = "Planning 100,000 shards for 8,192 lanes"
    bench.compare(work, "s", {"shardkit": Call(planning_seconds)}, AtMost(1))
    bench.compare(f"{work}: memory", "MB", {"shardkit": Call(planning_megabytes)}, AtMost(100))
    balance = [bench.call(Call(busiest_rank, epoch)) for epoch in range(1 if bench.quick else 5)]
    bench.report("Bytes of the busiest rank", "x the mean", {"shardkit": balance}, AtMost(1.1))


class Simulation:
    """Shards of equal blocks, with `block_samples[n]` samples in each block of shard n."""

    def __init__(self, block_samples: np.ndarray, layout: BatchLayout, epoch: int) -> None:
        self.starts = np.concatenate([[0], np.cumsum(block_samples * BLOCKS)])
        population = Population(self.starts, np.full(len(block_samples), BLOCKS * BLOCK_BYTES))
        self.plan = Plan(int(self.starts[-1]), Cursor(epoch).continued(layout, layout.world_size))

        def block_sizes(shards: list[int]) -> list[BlockSizes]:
            sizes = np.full(BLOCKS, BLOCK_BYTES)
            return [BlockSizes(np.full(BLOCKS, block_samples[shard]), sizes) for shard in shards]

        lane_starts = self.plan.first_lane_starts
        self.sequence = EpochSequence(population, DEFAULTS, epoch, lane_starts, block_sizes)

    def windows(self, lane: int):
        batches = self.plan.batches
        for part in self.plan.ranges(range(lane, batches.count, batches.layout.lanes)):
            yield from self.sequence.windows(part)


def planning_seconds() -> float:
    block_samples = np.random.default_rng(0).integers(8, 12, 100_000)
    began = time.perf_counter()
    simulation = Simulation(block_samples, BatchLayout(1024, 8192, 64, drop_last=False), epoch=0)
    next(simulation.windows(lane=5000))
    return time.perf_counter() - began


def planning_megabytes() -> float:
    tracemalloc.start()
    planning_seconds()
    return tracemalloc.get_traced_memory()[1] / 1e6


def busiest_rank(epoch: int) -> float:
    block_samples = np.repeat([10, 1000], 32)
    simulation = Simulation(block_samples, BatchLayout(8, 32, 64, drop_last=False), epoch)
    loads = np.zeros(8)
    for lane in range(32):
        for positions in simulation.windows(lane):
            shards = np.searchsorted(simulation.starts, positions, side="right") - 1
            loads[lane % 8] += (BLOCK_BYTES / block_samples[shards]).sum()
    return float(loads.max() / loads.mean())
