"""What every benchmark shares: its arguments, stored runs, timing, memory and tables."""

import argparse
import json
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Figures = dict[str, Any]

RESULTS = Path(__file__).parent / "results"


def arguments(
    description: str | None,
    *,
    results: str | None = None,
    seeds: Iterable[int] | None = None,
    **subsets: Iterable[str],
) -> argparse.ArgumentParser:
    """A parser with the usual flags, to which a benchmark may add its own.

    Args:
        results: The name of a file in ``RESULTS``, without its suffix. Adds ``--results`` and
            ``--redo``, which are the arguments of ``Results``.
        seeds: The default of ``--seeds``.
        **subsets: Each becomes a flag that takes some of these names, and by default all.
    """
    parser = argparse.ArgumentParser(description=description)
    for flag, names in subsets.items():
        choices = list(names)
        parser.add_argument(f"--{flag}", nargs="+", choices=choices, default=choices)
    if seeds is not None:
        parser.add_argument("--seeds", nargs="+", type=int, default=list(seeds))
    if results is not None:
        default = RESULTS / f"{results}.jsonl"
        parser.add_argument("--results", type=Path, default=default, help="where runs are stored")
        parser.add_argument("--redo", action="store_true", help="measure stored runs again")
    return parser


class Results:
    """Finished runs, one JSON line each, so that a benchmark resumes where it stopped.

    A run is known by its settings, and a later line replaces an earlier one. With ``redo``, each
    run that is asked for is measured again, once.
    """

    def __init__(self, path: Path, *, redo: bool = False) -> None:
        self.path = path
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        self._runs = {_key(row["settings"]): row["figures"] for row in map(json.loads, lines)}
        self._stale = set(self._runs) if redo else set()

    def stored(self, **settings: Any) -> Figures | None:
        """The figures of the run with exactly these settings, if there is one."""
        return self._runs.get(_key(settings))

    def run(self, measure: Callable[..., Figures], /, **settings: Any) -> Figures:
        """The stored figures, or else those of ``measure(**settings)``, which are stored first."""
        key = _key(settings)
        if key not in self._runs or key in self._stale:
            line = json.dumps({"settings": settings, "figures": measure(**settings)})
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8") as file:
                file.write(line + "\n")
            self._runs[key] = json.loads(line)["figures"]  # as a later process will read them
            self._stale.discard(key)
        return self._runs[key]


def _key(settings: Mapping[str, Any]) -> str:
    return json.dumps(settings, sort_keys=True)


def one_thread() -> None:
    """Keep torch and BLAS to one thread each, since idle threads spin and count as CPU time."""
    import torch
    from threadpoolctl import threadpool_limits

    torch.set_num_threads(1)
    threadpool_limits(1)


def timed(job: Callable[[], T], device: str = "cpu") -> tuple[T, float]:
    """The job's result and its seconds: CPU time, or on a GPU wall time until the work is done."""
    if device == "cpu":
        start = time.process_time()
        return job(), time.process_time() - start
    import torch

    torch.accelerator.synchronize(device)
    start = time.perf_counter()
    result = job()
    torch.accelerator.synchronize(device)
    return result, time.perf_counter() - start


def median_seconds(job: Callable[[], object], repeats: int, device: str = "cpu") -> float:
    return statistics.median(timed(job, device)[1] for _ in range(repeats))


def peak_bytes(job: Callable[[], object], device: str = "cpu") -> int:
    """The most memory that the job holds beyond what was held before it.

    On a CPU this is the resident size, which needs Linux. Memory that the process has freed and
    kept is used again unseen, so measure ``in_fresh_process``.
    """
    if device == "cpu":
        Path("/proc/self/clear_refs").write_text("5")  # sets the peak back to the present size
        before = _status_bytes("VmRSS")
        job()
        return _status_bytes("VmHWM") - before
    import torch

    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    job()
    return torch.cuda.max_memory_allocated(device) - before


def _status_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s+(\d+) kB", status)[0])


def in_fresh_process(function: Callable[..., T], *values: Any) -> T:
    """Call a module-level function in a new interpreter."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        return worker.submit(function, *values).result()


def mean_and_error(values: Iterable[float], *, sign: str = "", digits: int = 1) -> str:
    """The mean over seeds and its standard error."""
    sample = list(values)
    error = statistics.stdev(sample) / len(sample) ** 0.5 if len(sample) > 1 else float("nan")
    return f"{statistics.fmean(sample):{sign}.{digits}f} ± {error:.{digits}f}"


def paired_gain(ours: Iterable[float], theirs: Iterable[float], *, digits: int = 1) -> str:
    """The mean difference between runs that share a seed, and its standard error."""
    differences = (a - b for a, b in zip(ours, theirs, strict=True))
    return mean_and_error(differences, sign="+", digits=digits)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
