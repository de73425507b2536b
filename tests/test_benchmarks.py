"""The benchmarks judge fairly and publish what they measured. No test here asserts a time."""

import os
import shutil
from pathlib import Path

import pytest

from benchmarks.frame import BEST_PEER, RELEASE, AtLeast, AtMost, Bench, Call, clock, results
from benchmarks.frame.bench import Settings
from benchmarks.publish import CHARTED, publish
from benchmarks.samples import Samples, receipt


@pytest.mark.parametrize("wrong", [[b"a"], [b"a", b"a"], [b"a", b"B"], [b"a", b"b", b"b"], []])
def test_a_wrong_delivery_fails_the_run(wrong):
    samples = Samples("two", "", *receipt([b"a", b"b"]))
    samples.check([receipt([b"b"]), receipt([b"a"])])
    with pytest.raises(ValueError, match="delivered"):
        samples.check([receipt(wrong)])


def test_each_run_has_its_own_process_and_a_failure_is_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDKIT_BENCH", str(tmp_path))
    with Bench(Settings(repeats=3)) as bench:
        bench.compare("work", "", {"shardkit": Call("os:getpid"), "peer": Call("os:stat", "nope")})
    [row] = bench.rows
    assert len({os.getpid(), *row.runs["shardkit"]}) == 4
    assert row.failures["peer"].startswith("FileNotFoundError")


def test_targets_compare_medians_with_real_peers_only():
    runs = {"shardkit": [5, 6, 99], "shardkit, plain": [50], "a": [3], "b": [4], "limit, x": [70]}
    runs[RELEASE] = [80]
    row = results.Row("work", "/s", runs, [])
    assert row.verdict(AtLeast(1.2, BEST_PEER)).endswith(": met (1.5x)")
    assert row.verdict(AtMost(0.5, BEST_PEER)).endswith("**missed** (2x)")
    assert row.verdict(AtLeast(1, "absent")).endswith("not measured")


def test_the_first_epoch_is_kept_apart_and_waiting_costs_no_processor_time(monkeypatch):
    clocks, costs = {"wall": 0, "cpu": 0}, iter([(4, 2), (0.25, 0.125), (0.75, 0.375)])
    monkeypatch.setattr(clock.time, "perf_counter", lambda: clocks["wall"])
    monkeypatch.setattr(clock, "_cpu_seconds", lambda: clocks["cpu"])

    def epoch():
        for name, cost in zip(clocks, next(costs), strict=True):
            clocks[name] += cost

    expected = {"first wall": 2, "first cpu": 4, "wall": 16, "cpu": 32}
    assert clock.time_epochs(8, epoch) == pytest.approx(expected)


def test_each_subject_replaces_its_own_section_and_nothing_else(tmp_path):
    page = Path(shutil.copy(Path(__file__).parents[1] / "docs/benchmarks.md", tmp_path))
    method = page.read_text().partition("<!-- results -->")[0]

    def save_and_publish(subject, rate, works):
        runs, targets = {"shardkit": [rate], "peer": [2]}, [AtLeast(5, "peer")]
        rows = [results.Row(work, "/s", runs, targets) for work in works]
        folder = tmp_path / f"{subject}-{rate}"
        results.save(results.Report(subject, "a machine", {}, 1, rows), folder)
        publish(folder, tmp_path)

    save_and_publish("table", 7_770_000_000, ["rows"])
    assert not (tmp_path / "speed.svg").exists()
    for rate in (1_110_000_000, 2_220_000_000):
        save_and_publish("local", rate, CHARTED)
    text = page.read_text()
    assert text.startswith(method)
    assert f"| {CHARTED[0]} (/s) | 2,220,000,000 | 2 |" in text
    assert "| rows (/s) | 7,770,000,000 | 2 |" in text
    assert "1,110,000,000" not in text
    assert "5x peer" not in text
    assert (tmp_path / "speed.svg").stat().st_size
