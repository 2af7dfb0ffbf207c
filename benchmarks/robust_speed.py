"""What RobustLoss adds to a training step of the small CNN, at batch 64 and 20% wrong labels.

python -m benchmarks.robust_speed [--device cuda]
"""

from functools import partial
from statistics import median

import torch
from torch import nn

from al_lightning.robust import RobustLoss
from benchmarks.harness import arguments, markdown_table, timed
from benchmarks.robust_tasks import Task, cnn, draw, mnist

STEPS, WARM_UP, REPEATS = 20, 10, 40


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    torch.set_flush_denormal(True)  # they would slow cross-entropy's steps more than ours
    x, y, _ = draw(Task(mnist, cnn, 64 * STEPS, 64, STEPS), "20%", seed=0)
    batches = list(zip(x.to(device).split(64), y.to(device).split(64), strict=True))

    def steps(loss: nn.Module, network: nn.Module, optimizer: torch.optim.Adam) -> None:
        for inputs, target in batches:
            optimizer.zero_grad()
            loss(network(inputs), target).backward()
            optimizer.step()

    runs = {}
    for loss in (nn.CrossEntropyLoss(), RobustLoss(), RobustLoss(base="ce")):
        torch.manual_seed(0)
        network = cnn(10).to(device)
        runs[repr(loss)] = partial(steps, loss, network, torch.optim.Adam(network.parameters()))
    # The losses take turns, so that a busy moment of the machine slows them alike.
    turns = [
        [timed(run, device)[1] / STEPS for run in runs.values()] for _ in range(WARM_UP + REPEATS)
    ]
    turns = turns[WARM_UP:]
    rows = [
        [
            name,
            f"{1000 * median(turn[i] for turn in turns):.2f}",
            f"{median(turn[i] / turn[0] for turn in turns) - 1:+.0%}",
        ]
        for i, name in enumerate(runs)
    ]
    print(markdown_table(["Loss", "ms per step", "Added"], rows))


if __name__ == "__main__":
    main()
