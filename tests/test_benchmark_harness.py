import sys
import time
from pathlib import Path

import pytest

from benchmarks import harness


def test_a_run_is_measured_once_and_found_again_by_its_settings():
    calls, path = [], Path("new/runs.jsonl")

    def measure(task, seed):
        calls.append((task, seed))
        return {"curve": (seed, len(calls))}

    assert harness.Results(path).run(measure, task="a", seed=1) == {"curve": [1, 1]}
    resumed = harness.Results(path)
    assert resumed.run(measure, seed=1, task="a") == {"curve": [1, 1]}
    assert resumed.run(measure, task="a", seed=2) == {"curve": [2, 2]}
    assert resumed.stored(task="a") is None

    again = harness.Results(path, redo=True)
    assert [again.run(measure, task="a", seed=1) for _ in range(2)] == [{"curve": [1, 3]}] * 2
    assert calls == [("a", 1), ("a", 2), ("a", 1)]
    assert harness.Results(path).stored(task="a", seed=1) == {"curve": [1, 3]}
    assert harness.Results(path).stored(task="a", seed=2) == {"curve": [2, 2]}


def test_flags_choose_among_names_and_default_to_all():
    parser = harness.arguments("", results="x", seeds=range(2), tasks={"a": 1, "b": 2})
    defaults = {"seeds": [0, 1], "results": harness.RESULTS / "x.jsonl", "redo": False}
    assert vars(parser.parse_args([])) == {"tasks": ["a", "b"], **defaults}
    assert parser.parse_args(["--tasks", "b"]).tasks == ["b"]
    with pytest.raises(SystemExit):
        parser.parse_args(["--tasks", "c"])


def test_a_paired_gain_has_the_error_of_the_differences():
    assert harness.mean_and_error([10, 20, 30]) == "20.0 ± 5.8"
    assert harness.paired_gain([11, 22, 33], [10, 20, 30], digits=2) == "+2.00 ± 0.58"
    assert harness.markdown_table(["a", "b"], [[1, 2]]) == "| a | b |\n| --- | --- |\n| 1 | 2 |"


def test_the_timer_reads_the_processor_clock_around_the_job(monkeypatch):
    clock = [5.0]
    monkeypatch.setattr(time, "process_time", lambda: sum(clock))
    assert harness.timed(lambda: clock.append(2.0) or "done") == ("done", 2.0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident size from Linux")
def test_peak_memory_counts_what_the_job_freed_and_no_earlier_peak():
    assert harness.peak_bytes(lambda: len(b"x" * 200_000_000)) == pytest.approx(2e8, rel=0.1)
    assert harness.peak_bytes(lambda: len(b"x" * 50_000_000)) == pytest.approx(5e7, rel=0.1)
