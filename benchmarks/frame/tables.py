"""Results as Markdown: in full for a terminal, and the medians alone for the docs."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from benchmarks.frame.results import Report, Row, figure

_HEAD = ("Work", "Contender", "Median", "Spread (runs)", "Target for shardkit")


def markdown(reports: Sequence[Report]) -> str:
    return f"{setting(reports)}\n\n{table([row for report in reports for row in report.rows])}"


def setting(reports: Sequence[Report]) -> str:
    machines = sorted({report.machine for report in reports})
    versions = sorted({" ".join(pair) for report in reports for pair in report.versions.items()})
    return (
        f"- Machine: {'; '.join(machines)}\n- Versions: {', '.join(versions)}\n"
        f"- Time taken: {sum(report.seconds for report in reports):.0f} s"
    )


def table(rows: Sequence[Row]) -> str:
    lines = [_HEAD, *(line for row in rows for line in _lines(row))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, tuple("-" * width for width in widths))
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def medians(rows: Sequence[Row]) -> str:
    """Return tables with a column for each contender. Rows share one while they have the same."""
    groups: list[tuple[list[str], list[Row]]] = []
    for row in rows:
        names = [*row.runs, *row.failures]
        if not groups or not set(names) <= set(groups[-1][0]):
            groups.append((names, []))
        groups[-1][1].append(row)
    return "\n\n".join(_by_contender(*group) for group in groups)


def _by_contender(names: Sequence[str], rows: Sequence[Row]) -> str:
    lines = [["Work", *names], ["---", *["--:"] * len(names)]]
    for row in rows:
        cells = {name: figure(value) for name, value in row.medians.items()}
        cells |= dict.fromkeys(row.failures, "failed")
        work = f"{row.work} ({row.unit})" if row.unit else row.work
        lines.append([work, *(cells.get(name, "") for name in names)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _lines(row: Row) -> Iterator[tuple[str, ...]]:
    contenders = [
        (name, f"{figure(row.medians[name])} {row.unit}".strip(), _spread(values))
        for name, values in row.runs.items()
    ]
    contenders += [
        (name, "failed", why[:60].replace("|", "/")) for name, why in row.failures.items()
    ]
    verdicts = map(row.verdict, row.targets)
    for work, contender, verdict in zip_longest([row.work], contenders, verdicts, fillvalue=""):
        yield (work, *(contender or ("", "", "")), verdict)


def _spread(values: Sequence[float]) -> str:
    if len(values) == 1:
        return "(1)"
    return f"{figure(min(values))} to {figure(max(values))} ({len(values)})"
