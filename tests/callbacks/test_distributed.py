"""Two real processes. Each script run covers several behaviours, since starting one is slow."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.kit import blobs, module

ROOT = Path(__file__).parents[2]


def launch(*arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    command = [sys.executable, str(ROOT / "tests/callbacks/distributed_job.py"), *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)


def report(name):
    return json.loads(Path(f"{name}.json").read_text())


@pytest.mark.parametrize(
    ("strategy", "accelerator"),
    [("ddp", "cpu"), ("ddp_spawn", "cpu"), pytest.param("ddp", "cuda", marks=pytest.mark.gpu)],
)
def test_ranks_agree_and_an_oracle_s_error_ends_them_all(strategy, accelerator):
    if accelerator == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    result = launch(strategy, accelerator)
    assert "ConnectionError: the labellers went home" in result.stderr, result.stderr
    assert result.returncode != 0

    first, second, parent = report("rank0"), report("rank1"), report("parent")
    asked = [int(index) for index in Path("asked.txt").read_text().split()]
    assert len(set(asked)) == len(asked) == 17
    assert first["labeled"] == second["labeled"] == parent["labeled"] == asked
    assert first["counts"] == second["counts"] == parent["counts"] == [7, 14, 17]
    assert (first["queries"], second["queries"]) == (3, 0)
    assert module(blobs(91), store="labels.db").labeled_indices == asked

    # Each rank embedded only its share, and the selector got every row in its place.
    assert [rank["embedded"] for rank in (first, second)] == [
        list(range(rank, 91, 2)) for rank in (0, 1)
    ]
    assert first["pool_errors"] == pytest.approx([0, 0, 0], abs=1e-5)
    for epoch, count in enumerate([7, 7, 14, 14, 17, 17]):
        seen = first["seen"][epoch] + second["seen"][epoch]
        assert set(seen) == set(asked[:count])
        assert len(seen) == count + count % 2

    if strategy == "ddp":
        assert report("resumed")["labeled"] == asked
        first, second = report("spread0"), report("spread1")
        audit, bought = set(first["labeled"][:10]), set(first["labeled"][10:])
        seen = [tuple(pair) for pair in first["seen"] + second["seen"]]
        assert (first["metrics"], first["counts"]) == (second["metrics"], [7, 14])
        assert {"estimated_acc", "pseudo_labels"} <= first["metrics"].keys()
        assert bought < {index for index, _ in seen} <= set(range(90)) - audit
        assert len(set(seen)) >= len(seen) - 1  # the ranks share one draw, and one may be padded
        assert sum(label == index % 3 for index, label in seen) > 0.8 * len(seen)
    assert len(module(blobs(91), store="failing.db").labels) == 7
