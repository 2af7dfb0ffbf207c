"""How reading answers and building the report grow from 10,000 to 100,000 labels."""

import csv
import json
import tempfile
import time
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path

from al_lightning.labels.desk import Desk
from al_lightning.labels.file_oracle import Display, FileOracle
from al_lightning.labels.ids import Ids
from al_lightning.labels.ledger import Ledger, Question
from al_lightning.labels.store import LabelStore
from al_lightning.labels.tables import table_bytes
from al_lightning.report import record
from al_lightning.report.page import write_report
from benchmarks.harness import markdown_table

CLASSES = [f"intent {number}" for number in range(100)]
QUERY_SIZE, TEXT = 100, "how long is the flight to the coast, and what does it cost"
Work = Callable[[], object]


def answers(folder: Path, count: int, kind: str) -> Work:
    """Check the files of ``count`` answers, and commit them to a new store."""
    ids = Ids(count, (f"ticket-{index}" for index in range(count)))
    rows = [(id_, CLASSES[index % 100], TEXT) for index, id_ in enumerate(ids)]
    queries = [rows[start : start + QUERY_SIZE] for start in range(0, count, QUERY_SIZE)]
    questions = [Question(row[0], n, n) for n, query in enumerate(queries) for row in query]
    if kind == "csv":
        for number, query in enumerate(queries):
            content = table_bytes(("id", "label", "text"), query)
            (folder / f"round-{number:03d}.csv").write_bytes(content)
    else:
        export = [{"al_id": i, "label": label, "annotation_id": i} for i, label, _ in rows]
        (folder / "export.json").write_text(json.dumps(export))

    def work() -> None:
        (folder / "labels.db").unlink(missing_ok=True)
        ledger = Ledger(questions=list(questions))
        with LabelStore(folder / "labels.db", "write") as store:
            options = {"source": "", "ids": ids, "classes": CLASSES, "display": Display}
            Desk(ledger, store, oracle=FileOracle(folder), **options).read_files()
        assert len(ledger.answers) == count

    return work


def report(folder: Path, count: int) -> Work:
    """Every label is a pick that the page shows."""
    rounds = [
        record.Row(n, QUERY_SIZE * (n + 1), QUERY_SIZE, {"test_acc": n / (n + 9)})
        for n in range(count // QUERY_SIZE)
    ]
    settings = {"selector": {"_target_": "Random"}, "seed": 0}
    record.write(record.Run(folder, settings, dict.fromkeys(CLASSES, count // 100), rounds))
    for row in rounds:
        picks = [record.Example(f"{row.round}-{name}", name, None, TEXT, None) for name in CLASSES]
        record.write_examples(folder, row.round, picks, picks[:20])
    return lambda: write_report([folder], folder / "report.html")


def csv_alone(folder: Path, count: int) -> Work:
    answers(folder, count, "csv")
    return lambda: [list(csv.DictReader(p.read_text().splitlines())) for p in folder.iterdir()]


def measure(prepare: Callable[[Path, int], Work], count: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        work = prepare(Path(folder), count)
        seconds = min(timeit.repeat(work, "gc.enable()", time.process_time, 3, 1, vars(timeit)))
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return seconds, peak / 1e6


def main() -> None:
    jobs = {
        "Reading and storing CSV answers": lambda *where: answers(*where, "csv"),
        "Reading and storing a Label Studio export": lambda *where: answers(*where, "json"),
        "Building the report": report,
        "Python's `csv` module on the same CSV files": csv_alone,
    }
    rows = []
    for name, prepare in jobs.items():
        (small, least), (large, most) = measure(prepare, 10_000), measure(prepare, 100_000)
        growth = f"{large / small:.1f}×", f"{most / least:.1f}×"
        rows.append([name, f"{small:.2f} s", f"{large:.2f} s", *growth])
    print(markdown_table(["", "10,000", "100,000", "Time grows", "Memory grows"], rows))


if __name__ == "__main__":
    main()
