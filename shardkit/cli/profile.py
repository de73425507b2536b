"""`shardkit profile`."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from shardkit.cli import options
from shardkit.cli.display import print_result, showing_progress
from shardkit.cli.options import examples
from shardkit.cli.pictures import picture_path
from shardkit.errors import UsageError
from shardkit.extras import require
from shardkit.storage.opening import StorageOptions
from shardkit.units import format_size

if TYPE_CHECKING:
    from shardkit.jobs.profile.figures import Profile, Row

_EXAMPLES = examples(
    "shardkit profile packed/",
    "shardkit profile s3://bucket/photos --workers 2,8 --step-time 50ms --plot waits.png",
)

_BAR_WIDTH = 30
_HEADINGS = [
    ("", "workers"),
    ("samples", "a second"),
    ("range of", "3 runs"),
    ("bytes", "a second"),
    ("first", "wait ms"),
    ("wait", "p50"),
    ("wait", "p95"),
    ("wait", "p99"),
    ("supply", "efficiency"),
    ("private", "memory"),
    ("file-backed", "memory"),
]


@click.command(epilog=_EXAMPLES, short_help="Say what limits a loader, and what to change.")
@click.argument("url")
@click.argument("others", nargs=-1, metavar="")
@click.option("--workers", metavar="N,N", default="0,2,4", help="The counts of workers to try.")
@click.option("--batch-size", metavar="N", type=int, help="By default 64, or 4096 rows of a table.")
@click.option(
    "--step-time", metavar="TIME", default="0", help="A pause for each batch: your model's step."
)
@click.option(
    "--run-time", metavar="TIME", default="3s", help="A run's length, from its first batch."
)
@click.option("--cache-dir", metavar="FOLDER", help="Read through a block cache there.")
@click.option("--plot", metavar="FILE", help="Draw waits and throughput in this file.")
@options.storage
@options.as_json
def profile(
    url: str,
    others: tuple[str, ...],
    cache_dir: str | None,
    plot: str | None,
    storage_options: StorageOptions,
    as_json: bool,
    **given: Any,
) -> None:
    """Run a loader over a dataset, and say what limits it and which setting to change.

    URL is a local folder, s3://, or any fsspec URL. Fields are decoded by their suffix, as a
    training script would. For a mix, buckets or packed rows, read `loader.stats()` in your script.
    """
    if others:
        raise UsageError(
            "A profile times the stored blocks of one dataset, and a mix has none. Profile each "
            "source, and read `loader.stats()` in the script that mixes them."
        )
    from shardkit.dataset.dataset import Dataset
    from shardkit.jobs.profile.figures import Settings

    settings = Settings.parse(**given)
    picture = None if plot is None else picture_path(plot, "--plot", (".png", ".svg", ".pdf"))
    require("torch", "torch", "PIL", purpose="`shardkit profile`")
    if picture:
        require("plot", "matplotlib", purpose="--plot")
    dataset = Dataset(url, cache_dir=cache_dir, storage_options=storage_options)
    from shardkit.jobs.profile import measure

    with showing_progress() as progress:
        found = measure.profile(dataset, settings, progress)
    if picture:
        from shardkit.jobs.profile.plot import draw

        draw(found, picture)
    print_result(as_json, _as_json(found), _lines(found))


def _as_json(found: "Profile") -> dict[str, Any]:
    values = asdict(found)
    for row in values["rows"]:
        row |= {"wait_first": row.pop("waits")[0], **row.pop("stats")}
    return values


def _lines(found: "Profile") -> Iterator[str]:
    step = f"a step of {_ms(found.step_seconds)} ms" if found.step_seconds else "no --step-time"
    yield f"{found.url} in batches of {found.batch_size:,}, with {step}"
    yield ""
    headings = zip(*_HEADINGS, strict=True)
    yield from _table([*headings, *(_cells(row, found.step_seconds) for row in found.rows)])
    for row in found.rows:
        counts = {name: row.stats[name] for name in ("cache_hits", "cache_misses", "retries")}
        if listed := [f"{name.replace('_', ' ')} {n:,}" for name, n in counts.items() if n]:
            yield f"With num_workers={row.workers}: {', '.join(listed)}"
    yield ""
    yield "What a batch costs in each stage alone"
    total = sum(found.stage_seconds.values())
    for stage, seconds in found.stage_seconds.items():
        bar = "#" * round(_BAR_WIDTH * seconds / total)
        yield f"  {stage:<10} {_ms(seconds):>8} ms {seconds / total:4.0%} {bar}".rstrip()
    yield ""
    yield from textwrap.wrap(f"Verdict: {found.verdict.finding}", 100, break_on_hyphens=False)
    yield from textwrap.wrap(found.verdict.advice, 100, break_on_hyphens=False)


def _cells(row: "Row", step_seconds: float) -> list[str]:
    stats, runs, memory = row.stats, row.samples_per_second_by_run, row.memory
    sizes = (memory.private_bytes, memory.file_backed_bytes) if memory else ()
    return [
        str(row.workers),
        f"{row.samples_per_second:,.0f}",
        f"{(max(runs) - min(runs)) / row.samples_per_second:.0%}",
        format_size(stats["bytes_per_second"]),
        *map(_ms, [row.waits[0], stats["wait_p50"], stats["wait_p95"], stats["wait_p99"]]),
        f"{stats['supply_efficiency']:.0%}" if step_seconds else "-",
        *([*map(format_size, sizes)] or ["-", "-"]),
    ]


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.rjust, row, widths)).rstrip() for row in rows)


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:,.{0 if seconds >= 0.1 else 1 if seconds >= 0.001 else 2}f}"
