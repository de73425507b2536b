"""Put saved results into docs/benchmarks.md, and draw the README's chart as docs/speed.svg.

Each subject has a section of its own, and those with no saved results keep theirs.
"""

import argparse
import re
import sys
from collections.abc import Collection
from importlib import import_module
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks import subjects
from benchmarks.frame import results, tables
from benchmarks.frame.bench import Settings
from benchmarks.frame.peers import PROJECT
from benchmarks.frame.results import Report, Row, figure

CHARTED = [
    "Shuffled local read, 110 kB samples, later epochs, processor time",
    "JPEG to crops of 224, later epochs, processor time",
    "Random `ds[i]`, 110 kB samples, processor time",
    "Shuffled local read, 1 kB text, later epochs, processor time",
    "Writing, 1 kB text, processor time",
    "Random `ds[i]`, 1 kB text, processor time",
]

_RESULTS = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- /results -->)", re.DOTALL)
_SECTION = re.compile(r"<!-- (\w+) -->\n(.*?)\n*(?=<!-- \w+ -->|\Z)", re.DOTALL)


def publish(saved: Path, docs: Path, names: Collection[str] = ()) -> None:
    """Replace the sections of the subjects in `names`, or of all that have saved results."""
    found = {path.stem: results.load(path) for path in saved.glob("*.json")}
    if not found or not set(names) <= set(found):
        sys.exit(f"error: {saved} lacks these results. Run `make bench` first.")
    page = docs / "benchmarks.md"
    text = page.read_text()
    sections = dict(_SECTION.findall(_RESULTS.search(text)[0]))
    shown = [name for name in subjects.names() if getattr(_module(name), "PUBLISHED", True)]
    sections |= {name: _section(found[name]) for name in names or found if name in shown}
    body = "".join(f"<!-- {name} -->\n{sections[name]}\n\n" for name in shown if name in sections)
    page.write_text(_RESULTS.sub(lambda _: body, text))
    rows = {row.work: (name, row) for name, report in found.items() for row in report.rows}
    charted = [rows[work] for work in CHARTED if work in rows]
    if len(charted) == len(CHARTED) and (not names or any(name in names for name, _ in charted)):
        _draw([row for _, row in charted], docs / "speed.svg")


def _module(subject: str):
    return import_module(f"{subjects.__name__}.{subject}")


def _section(report: Report) -> str:
    title, _, method = _module(report.subject).__doc__.strip().partition("\n\n")
    versions = ", ".join(" ".join(pair) for pair in sorted(report.versions.items()))
    setting = f"<sub>`make bench ARGS={report.subject}` on {report.machine}; {versions}</sub>"
    parts = [f"### {title.rstrip('.')}", method, tables.medians(report.rows), setting]
    return "\n\n".join(filter(None, parts))


def _draw(rows: list[Row], path: Path) -> None:
    chart = Figure(figsize=(10, 3.8), layout="constrained", facecolor="white")
    chart.suptitle(
        "Samples a second of processor time; longer is faster", x=0.01, ha="left", fontsize=11
    )
    for number, row in enumerate(rows, 1):
        medians = _best_of_each_library(row)
        axes = chart.add_subplot(2, 3, number, xticks=[], frame_on=False)
        colors = ["#1a73b8" if name == results.OURS else "#b4bcc4" for name in medians]
        bars = axes.barh(list(medians), list(medians.values()), color=colors)
        axes.bar_label(bars, list(map(figure, medians.values())), padding=3, fontsize=9)
        axes.set_title(_title(row.work), loc="left", fontsize=9, weight="bold")
        axes.tick_params(length=0, labelsize=9)
        axes.margins(x=0.3)
        axes.invert_yaxis()
    with rc_context({"svg.hashsalt": "shardkit"}):  # The same results give the same file.
        chart.savefig(path, metadata={"Date": None})


def _best_of_each_library(row: Row) -> dict[str, float]:
    """Return shardkit's figure with its defaults, and each peer's in its fastest form."""
    best = {results.OURS: row.medians[results.OURS]}
    for name, value in row.medians.items():
        if results.is_peer(name):
            library = name.partition(",")[0]
            best[library] = max(value, best.get(library, 0))
    return best


def _title(work: str) -> str:
    return work.removesuffix(", processor time").replace("`", "").replace(", ", "\n", 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SUBJECT")
    parser.add_argument("--results", type=Path, default=Settings().results_folder, metavar="FOLDER")
    parser.add_argument("--docs", type=Path, default=PROJECT / "docs", metavar="FOLDER")
    given = parser.parse_args()
    publish(given.results, given.docs, given.names)
