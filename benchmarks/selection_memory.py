"""Peak memory of `KernelMaxiMin` beyond the features and logits, each case in a fresh process.

On a CPU this reads the peak resident size, and needs Linux.
"""

from benchmarks.harness import arguments, in_fresh_process, markdown_table, one_thread, peak_bytes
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


def extra_bytes(score: str, case: Case, device: str) -> int:
    one_thread()
    data = mixture(case, device)
    return peak_bytes(lambda: select(case, data, score), device)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    rows = []
    for score, case in RUNS:
        extra = in_fresh_process(extra_bytes, score, case, device)
        rows.append([score, f"{case.labels:,}", f"{case.picks:,}", f"{extra / 1e6:.0f}"])
    print(markdown_table(["Score", "Labels", "Picks", "Extra MB"], rows))


if __name__ == "__main__":
    main()
