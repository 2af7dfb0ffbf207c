"""The answers folder: what its files are called, and which of them are read."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

from al_lightning.formats import conll
from al_lightning.formats.text import LITTER, PICTURES, WORKBOOK_SUFFIXES
from al_lightning.labels.files.config import CONFIG_NAME

TASKS_SUFFIX = ".tasks.json"
ANSWER_SUFFIXES = (".csv", ".tsv", ".json")
_OTHER_TEXT = (".txt", ".tab", *conll.SUFFIXES, "")  # a target storage's files have no suffix
_QUERY = re.compile(r"(?<![a-z])round-(\d+)", re.IGNORECASE)
_STORE_ENDINGS = re.compile(r"(\.lock|(\.page)?-journal|\.page|\.v\d+\.bak)$")


def query_name(query: int) -> str:
    return f"round-{query:03d}.csv"


def query_of(name: str) -> int | None:
    """The query that a file is, or is a copy of, by its name.

    >>> query_of("round-002.csv"), query_of("Copy of round-002 (Anna).txt"), query_of("all.csv")
    (2, 2, None)
    """
    return int(match[1]) if (match := _QUERY.search(name)) else None


def is_query_file(path: Path) -> bool:
    return (query := query_of(path.name)) is not None and path.name.lower() == query_name(query)


def survey(
    folder: Path, *, ours: Collection[str], may_be_answer: Callable[..., bool]
) -> tuple[list[Path], list[str]]:
    """The files to read, oldest first, and a remark on each other one that isn't ours or litter.

    Args:
        ours: The names that belong in the folder, such as its label store's.
        may_be_answer: As ``LabelFiles.may_be_answer``.
    """
    saved, remarks = {}, []
    for path in sorted(folder.glob("*")):
        name = path.name
        if LITTER.fullmatch(name) or _STORE_ENDINGS.sub("", name) in (*ours, CONFIG_NAME):
            continue
        if path.is_dir():
            if inner := _first_document(path, may_be_answer):
                remarks.append(
                    f"{inner} is not read, nor is anything else in a subfolder. If it holds "
                    f"answers, move it into {folder}."
                )
        elif not path.is_file():
            remarks.append(f"{path} is not read, since it leads to no file. Mend or remove it.")
        elif name.startswith("~"):
            remarks.append(f"{path} is not read, since ~ marks a temporary file. Rename it.")
        elif path.suffix.lower() in (*ANSWER_SUFFIXES, *_OTHER_TEXT, *WORKBOOK_SUFFIXES):
            saved[path] = path.stat().st_mtime_ns
        else:
            remarks.append(
                f"{path} is not read, since it is a {path.suffix} file. If it holds answers, save "
                "it as .csv, or as .json if it is from Label Studio."
            )
    for path in [path for path in saved if path.suffix.lower() in WORKBOOK_SUFFIXES]:
        # Any other workbook is a fault, which reading it reports.
        if saved.get(table := path.with_suffix(".csv"), -1) > saved[path]:
            remarks.append(f"{path} is a workbook, so the newer {table.name} is read in its place.")
            del saved[path]
    return sorted(saved, key=lambda path: (saved[path], path)), remarks


def _first_document(folder: Path, may_be_answer: Callable[..., bool]) -> Path | None:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not LITTER.fullmatch(name))
        is_query = query_of(Path(parent).name) is not None
        for name in sorted(name for name in names if not LITTER.fullmatch(name)):
            path = Path(parent, name)
            if not name.lower().endswith(PICTURES) or may_be_answer(path, in_query_folder=is_query):
                return path
    return None
