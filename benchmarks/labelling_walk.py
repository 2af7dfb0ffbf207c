"""The walk-through of docs/labelling.md with the real backbones, each round in a new process.

The data set's own labels are typed into each query file.
"""

import csv
import json
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image
from torchvision.datasets import FashionMNIST

from benchmarks.data import ROOT, images
from benchmarks.harness import arguments

GARMENTS = [name.split("/")[0] for name in FashionMNIST.classes]
Job = tuple[list[str], dict[str, str]]  # overrides, and the class of each id


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def fashion(folder: Path) -> Job:
    data, truth = images("fashion-mnist"), {}

    def save(pixels: object, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            Image.fromarray((255 * pixels[0]).round().byte().numpy()).save(path)

    for index in range(2000):
        save(data.train_x[index], folder / "photos" / f"{index:04d}.png")
        truth[f"{index:04d}.png"] = GARMENTS[data.train_y[index]]
    for index in range(500):
        save(data.test_x[index], folder / "test" / GARMENTS[data.test_y[index]] / f"{index}.png")
    (folder / "classes.txt").write_text("\n".join(GARMENTS))
    overrides = "data=folder data.path=photos data.test=test data.image_size=112"
    return [*overrides.split(), "budget=200", "query_size=50"], truth


def clinc(folder: Path) -> Job:
    data = json.loads((ROOT / "clinc150" / "data_full.json").read_bytes())
    rows = [(str(index), text) for index, (text, _) in enumerate(data["train"])]
    write_csv(folder / "texts.csv", ("id", "text"), rows)
    write_csv(folder / "test.csv", ("text", "label"), data["test"])
    (folder / "classes.txt").write_text("\n".join(sorted({name for _, name in data["train"]})))
    overrides = "data=csv data.path=texts.csv data.test=test.csv budget=600 query_size=150"
    return overrides.split(), {str(i): name for i, (_, name) in enumerate(data["train"])}


def walk(folder: Path, overrides: list[str], truth: dict[str, str], output: str) -> None:
    command = [sys.executable, "-m", "al_lightning", "run", *overrides, f"output_dir={output}"]
    command += ["data.classes=classes.txt", "data.cache=features.db"]
    while True:
        said = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout
        print(said.decode(), flush=True)
        if b"Waiting for" not in said:
            return
        query = max((folder / output / "labels").glob("round-*.csv"))
        ids = [row["id"] for row in csv.DictReader(query.read_text("utf-8-sig").splitlines(True))]
        write_csv(query, ("id", "label"), [(id_, truth[id_]) for id_ in ids])


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("data", choices=["fashion", "clinc"])
    parser.add_argument("folder", type=Path, help="for the files, the runs and their report")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    overrides, truth = (fashion if options.data == "fashion" else clinc)(options.folder)
    for selector in ("kernel_maximin", "random"):
        walk(options.folder, [*overrides, f"selector={selector}"], truth, f"outputs/{selector}")
    report = [sys.executable, "-m", "al_lightning", "report", "outputs"]
    subprocess.run(report, cwd=options.folder, check=True)


if __name__ == "__main__":
    main()
