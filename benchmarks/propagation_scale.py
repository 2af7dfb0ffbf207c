"""Time and memory of ``propagate`` as a synthetic pool of 384 features grows.

The peer is one product of the pool with 1,000 of its rows: the least that comparing each example
with 1,000 labels can cost.
"""

import torch

from al_lightning.propagation import propagate
from al_lightning.selectors import Pool
from benchmarks.harness import (
    arguments,
    in_fresh_process,
    markdown_table,
    one_thread,
    peak_bytes,
    timed,
)

WIDTH, LABELS = 384, 1000
CASES = {
    "250k": (250_000, 10),
    "1m": (1_000_000, 10),
    "250k-wide": (250_000, 1000),
    "1m-wide": (1_000_000, 1000),
}


def measure(size: int, classes: int) -> list[str]:
    one_thread()
    generator = torch.Generator().manual_seed(0)
    centres = 0.5 * torch.randn(classes, WIDTH, generator=generator)
    x, y = torch.randn(size, WIDTH, generator=generator), torch.arange(size) % classes
    for block, labels in zip(x.split(4096), y.split(4096), strict=True):
        block += centres[labels]
    pool = Pool(x, labeled=torch.arange(LABELS), labels=y[:LABELS], num_classes=classes)
    outcome = []
    peak = peak_bytes(lambda: outcome.extend(timed(lambda: propagate(pool))))
    result, seconds = outcome
    _, product = timed(lambda: [(block @ x[:LABELS].T).shape for block in x.split(4096)])
    right = 100 * float((result.argmax(dim=1) == y).float().mean())
    figures = (seconds, seconds / product, result.nbytes / 1e9, (peak - result.nbytes) / 1e9, right)
    digits = (0, 1, 2, 2, 1)
    return [
        f"{size:,}",
        f"{classes:,}",
        *(f"{f:.{d}f}" for f, d in zip(figures, digits, strict=True)),
    ]


def main() -> None:
    args = arguments(__doc__, cases=CASES).parse_args()
    header = [
        "Pool",
        "Classes",
        "CPU seconds",
        "Products",
        "Result, GB",
        "Other memory, GB",
        "Right",
    ]
    print(markdown_table(header, [in_fresh_process(measure, *CASES[c]) for c in args.cases]))


if __name__ == "__main__":
    main()
