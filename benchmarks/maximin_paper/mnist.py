"""Whether a digit is 5 or more, from the pixels of 1,000 images (section 5.4)."""

import torch
from torch import Tensor

from al_lightning.selectors import Selector
from benchmarks.data import Splits, images
from benchmarks.harness import mean_and_error, paired_gain
from benchmarks.maximin_paper.drawing import Result, draw_errors, panels
from benchmarks.maximin_paper.simulation import (
    SAVED,
    kernel_errors,
    kernel_selectors,
    labeling_order,
    seeded,
)

BANDWIDTH = 10.0
POOL = 1000
COUNTED = 100  # labels that the table stands on
BATCHES = [1] * COUNTED + [10] * 20 + [50] * 14


def mnist(seeds: range = range(20)) -> Result:
    """Figures 8 and 9: errors in percent, and the digits among the first 100 labels."""
    data, runs = images("mnist"), {}
    for name, selector in kernel_selectors(BANDWIDTH).items():
        each = [_saved_run(data, name, selector, seed) for seed in seeds]
        runs[name] = {key: torch.stack([run[key] for run in each]) for key in each[0]}
    figure, axes = panels("aaabbb;ccddee", 12, 6.5)
    for panel, split in zip("ab", ("pool", "test"), strict=True):
        errors = {name: run[split] for name, run in runs.items()}
        draw_errors(axes[panel], errors, f"Error on the {split} images")
    for panel, (name, run) in zip("cde", runs.items(), strict=True):
        counts = run["counts"]
        axes[panel].bar(range(10), counts.mean(dim=0), yerr=counts.std(dim=0), color="lightgray")
        axes[panel].set(title=f"{name}, {COUNTED} labels", xlabel="Digit", xticks=range(10))
        axes[panel].set(ylim=(0, 26))
    return figure, _table(runs)


def _table(runs: dict[str, dict[str, Tensor]]) -> list[list[object]]:
    table: list[list[object]] = [["Selector", "Pool error", "Less random's", "Test error"]]
    table[0] += ["Less random's", "Spread over digits", "Spread over runs"]
    for name, run in runs.items():
        row: list[object] = [name]
        for split in ("pool", "test"):
            ours, random = (
                (100 * r[split][:, COUNTED - 1]).tolist() for r in (run, runs["random"])
            )
            row += [mean_and_error(ours), "" if name == "random" else paired_gain(ours, random)]
        row.append(mean_and_error(run["counts"].std(dim=1, correction=0).tolist()))
        table.append([*row, f"{run['counts'].var(dim=0).mean().sqrt():.1f}"])
    return table


def _saved_run(data: Splits, name: str, selector: Selector, seed: int) -> dict[str, Tensor]:
    path = SAVED / f"{name}-{seed}.pt"
    if not path.exists():
        members = torch.randperm(len(data.train_x), generator=seeded(seed))[:POOL]
        x, digits = data.train_x[members].flatten(1), data.train_y[members]
        y, test = (digits >= 5).long(), (data.test_x.flatten(1), data.test_y >= 5)
        # A pixel that is blank throughout the pool adds nothing to any distance within it.
        rows = labeling_order(selector, x[:, x.any(dim=0)], y, BATCHES, seed)
        run = {
            "pool": kernel_errors(BANDWIDTH, x[rows], y[rows], x, y),
            "test": kernel_errors(BANDWIDTH, x[rows], y[rows], *test),
            "counts": digits[rows[:COUNTED]].bincount(minlength=10).double(),
        }
        SAVED.mkdir(parents=True, exist_ok=True)
        torch.save(run, path)
    return torch.load(path)
