"""Draw the figures of the MaxiMin paper, and print the numbers behind them."""

from pathlib import Path

from benchmarks.harness import arguments, markdown_table, one_thread
from benchmarks.maximin_paper.boundaries import curve, thresholds
from benchmarks.maximin_paper.clusters import clusters
from benchmarks.maximin_paper.maps import kernel_maps, network_maps
from benchmarks.maximin_paper.mnist import mnist
from benchmarks.maximin_paper.simulation import SAVED

PARTS = {f.__name__: f for f in (thresholds, kernel_maps, curve, clusters, mnist, network_maps)}


def main() -> None:
    parser = arguments(__doc__, parts=PARTS)
    parser.prog = "python -m benchmarks.maximin_paper"
    parser.add_argument("--output", type=Path, default=Path("outputs/maximin-paper"))
    parser.add_argument("--resume", action="store_true", help="keep the MNIST runs that are saved")
    options = parser.parse_args()
    one_thread()
    options.output.mkdir(parents=True, exist_ok=True)
    if "mnist" in options.parts and not options.resume:
        for path in SAVED.glob("*.pt"):
            path.unlink()
    for name in options.parts:
        figure, (header, *rows) = PARTS[name]()
        path = options.output / f"maximin-{name.replace('_', '-')}.png"
        figure.savefig(path, dpi=80)
        print(f"{PARTS[name].__doc__} Drawn in {path}.\n", flush=True)
        print(markdown_table(header, rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
