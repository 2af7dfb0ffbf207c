"""Peak memory of `KernelMaxiMin` beyond the features and logits, each case in a fresh process.

On a CPU this reads the peak resident size, and needs Linux.
"""

import argparse
import multiprocessing
import re
from pathlib import Path

import torch

from benchmarks.harness import markdown_table
from benchmarks.selection_speed import Case, mixture, select

MILLION = Case(size=1_000_000)
RUNS = [
    ("damped", MILLION),
    ("damped", MILLION._replace(labels=0)),
    ("damped", MILLION._replace(labels=10_000)),
    ("damped", MILLION._replace(picks=1_000)),
    ("norm", MILLION._replace(labels=200)),
    ("data", MILLION._replace(labels=200)),
]


def resident(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s+(\d+) kB", status)[0])


def extra_bytes(score: str, case: Case, device: str) -> int:
    torch.set_num_threads(1)
    data = mixture(case, device)
    before = resident("VmRSS") if device == "cpu" else torch.cuda.memory_allocated()
    select(case, data, score)
    return (resident("VmHWM") if device == "cpu" else torch.cuda.max_memory_allocated()) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    rows = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as workers:
        for score, case in RUNS:
            extra = workers.apply(extra_bytes, (score, case, device))
            rows.append([score, f"{case.labels:,}", f"{case.picks:,}", f"{extra / 1e6:.0f}"])
    print(markdown_table(["Score", "Labels", "Picks", "Extra MB"], rows))


if __name__ == "__main__":
    main()
