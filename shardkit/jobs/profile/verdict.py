"""From the figures to the one cause that is worth acting on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from shardkit.format.manifest import ROWS_LAYOUT, Manifest
from shardkit.format.rows_schema import NUMERIC
from shardkit.jobs.profile.figures import Cause, Row, Stage, Verdict
from shardkit.units import format_size, plural

_ENOUGH_EFFICIENCY = 0.95
# Rates that are this close differ by noise, and fewer workers take less memory.
_AS_FAST = 0.95
_WIDE_COLUMNS = 20
_PER_COLUMN: tuple[Stage, ...] = ("parse", "collate", "hand-over")
_SERIAL: tuple[Stage, ...] = ("fetch", "hand-over")

_FINDINGS: dict[Stage, str] = {
    "decompress": "Decompression is the limit",
    "parse": "Cutting blocks into samples is the limit",
    "decode": "Decoding is the limit",
    "collate": "Collating is the limit",
    "hand-over": "The hand-over from the workers is the limit",
}
_ADVICE: dict[Stage, str] = {
    "fetch": "Open it with Dataset(url, cache_dir=...) on a fast disk, so that each block is "
    "fetched once for all epochs, workers and folds.",
    "decompress": "Open it with Dataset(url, cache_dir=...), which keeps blocks uncompressed, or "
    "pack it with --compression none.",
    "parse": "Use fewer fields or larger samples; pack tabular data with --from table.",
    "decode": "Decode once with shardkit.precompute, or pack a form that is cheaper to decode.",
    "collate": "Use smaller types, or fewer fields.",
    "hand-over": "Try num_workers=0, or send less: keep uint8, and convert on the GPU.",
}
_TABLE_ADVICE = "Pack fewer columns with --columns, or text as codes with --categorical."


@dataclass(frozen=True, slots=True)
class Evidence:
    manifest: Manifest
    remote: bool
    """Whether blocks come over a link, and not from a disk or a cache."""
    cores: int
    batch_size: int
    step_seconds: float
    rows: Sequence[Row]
    """By their count of workers, fewest first."""
    stage_seconds: Mapping[Stage, float]

    @property
    def steps(self) -> int:
        return -(-self.manifest.samples // self.batch_size)

    def epoch_wait(self, row: Row) -> float:
        """A run is shorter than an epoch, in which the first batch's wait counts for less."""
        seen = row.waits[0] + fmean(row.waits[1:] or [0]) * (self.steps - 1)
        # A short run can live on what was fetched ahead. An epoch cannot outrun the link.
        return max(seen, (self.stage_seconds["fetch"] - self.step_seconds) * self.steps)

    def efficiency(self, row: Row) -> float:
        working = self.steps * self.step_seconds
        return working / (working + self.epoch_wait(row))

    def epoch_seconds(self, row: Row) -> float:
        return self.steps * self.step_seconds + self.epoch_wait(row)


def judge(evidence: Evidence) -> Verdict:
    for row in evidence.rows:
        if (efficiency := evidence.efficiency(row)) >= _ENOUGH_EFFICIENCY:
            finding = f"The data keeps up: the model would work {efficiency:.0%} of an epoch."
            return Verdict("none", finding, f"Use num_workers={row.workers}.")
    least = min(map(evidence.epoch_seconds, evidence.rows))
    best = next(row for row in evidence.rows if evidence.epoch_seconds(row) * _AS_FAST <= least)
    cause, finding, advice = _explain(evidence, best)
    if len(evidence.rows) > 1:
        advice += f" Of the counts tried, num_workers={best.workers} did best."
    return Verdict(cause, finding, advice)


def _explain(evidence: Evidence, best: Row) -> tuple[Cause, str, str]:
    # Workers divide the work of the cores among them. They share one link and one training loop.
    sharers = max(1, min(best.workers, evidence.cores))
    costs = {
        stage: seconds if stage in _SERIAL else seconds / sharers
        for stage, seconds in evidence.stage_seconds.items()
        if best.workers or stage != "hand-over"
    }
    stage = max(costs, key=costs.__getitem__)
    cost = f"{evidence.stage_seconds[stage] * 1000:,.2f} ms a batch"
    loose = _loose_columns(evidence.manifest)
    # The hand-over counts even where no workers did best, since it may be why they lost.
    by_column = sum(costs.get(each, evidence.stage_seconds[each]) for each in _PER_COLUMN)
    if loose >= _WIDE_COLUMNS and by_column >= costs[stage]:
        return (
            "wide-table",
            f"The table is wide and not stacked: each of {plural(loose, 'numeric column')} is "
            "parsed, collated and handed over as a tensor of its own.",
            "Pack it again with --stack, as in --stack 'x=f*', which makes one matrix of them.",
        )
    if stage == "fetch":
        return stage, _slow_fetch(evidence, costs[stage], cost), _ADVICE[stage]
    if costs[stage] < evidence.step_seconds and best.waits[0] > evidence.epoch_wait(best) / 2:
        return (
            "start-up",
            f"Batches keep up, but a short epoch waits {best.waits[0]:.2f} s for its first.",
            "Pass persistent_workers=True to the loader, or preload=True to Dataset.",
        )
    is_table = evidence.manifest.layout == ROWS_LAYOUT
    advice = _TABLE_ADVICE if is_table and stage in ("parse", "collate") else _ADVICE[stage]
    if stage not in _SERIAL and best is evidence.rows[-1] and best.workers < evidence.cores:
        advice += f" More workers would help too: there are {plural(evidence.cores, 'core')}."
    return stage, f"{_FINDINGS[stage]}: it takes {cost}.", advice


def _slow_fetch(evidence: Evidence, seconds: float, cost: str) -> str:
    if not evidence.remote:
        return f"The disk is the limit: fetching takes {cost}."
    stored = sum(shard.bytes for shard in evidence.manifest.shards)
    rate = stored / evidence.manifest.samples * evidence.batch_size / seconds
    return f"The link is the limit: fetching takes {cost}, at {format_size(rate)}/s."


def _loose_columns(manifest: Manifest) -> int:
    fields = manifest.schema.get("fields", ())
    return sum(field["type"] in NUMERIC and not field.get("stack") for field in fields)
