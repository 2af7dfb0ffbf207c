"""Masks as PNG files in a folder: what each is called, and whose it is."""

from __future__ import annotations

import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any

from typing_extensions import override

from al_lightning.formats.tables import Table
from al_lightning.formats.text import LITTER, PICTURES
from al_lightning.tasks.files import Catalog, FileAnswer, Found, LabelFiles

if TYPE_CHECKING:
    from al_lightning.tasks.base import Value
    from al_lightning.tasks.segmentation.task import Segmentation


_FOLDER = "masks"
_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d")  # no file on Windows may be called so


class MaskFiles(LabelFiles):
    task: Segmentation

    @override
    def cell_reader(self, table: Table) -> Callable[[str], str]:
        return lambda cell: str(self.linked_file(cell, Path(table.source).parent) or cell)

    @override
    def linked_file(self, cell: str, folder: Path) -> Path | None:
        return folder / cell.strip() if cell.strip().lower().endswith(".png") else None

    @override
    def query(
        self, path: Path, ids: list[str], texts: list[str] | None, guesses: list[Value]
    ) -> tuple[str, list[Any], dict[Path, bytes]]:
        (folder := path.parent / _FOLDER).mkdir(parents=True, exist_ok=True)
        return "mask", [str(folder / name) for name in self.picture_names(ids)], {}

    @override
    def picture_names(self, ids: list[str]) -> list[str]:
        return list(map(self._masks.name, ids))

    @override
    def may_be_answer(self, picture: Path, *, in_query_folder: bool) -> bool:
        ours = self.picture_names(self._masks.find(picture.stem))
        return not (in_query_folder and picture.name in ours)

    @override
    def instructions(self, queries: list[Path]) -> str:
        return (
            f"Save a PNG mask for each row of {' and '.join(map(str, queries))}, as its column "
            f"`mask` says. In `label`, type {self._skip_hint()}"
        )

    @override
    def places(self, folder: Path) -> list[Path]:
        """The folder of masks, and any that lie beside it."""
        beside = (path for path in folder.glob("[!.]*") if path.suffix.lower() == ".png")
        return [path for path in (folder / _FOLDER, *sorted(beside)) if path.exists()]

    @override
    def read(self, path: Path, lines: Callable[[], list[str]]) -> Found | None:
        if not (path.is_dir() or path.suffix.lower() == ".png"):
            return None
        found = Found()
        for file, annotator in _files_below(path) if path.is_dir() else [(path, None)]:
            if file.suffix.lower() != ".png":
                found.remarks.append(f"{file} is not read. If it is a mask, save it as a PNG file.")
            elif len(ids := self._masks.find(file.stem)) == 1:
                found.answers.append(FileAnswer(ids[0], str(file), file, annotator=annotator))
            else:
                fault = f"could be the mask of any of {ids}" if ids else "is named after no example"
                found.strays.append(
                    f"{file} {fault}. Give it the name in its query's column `mask`."
                )
        return found

    @override
    def exported(self, id_: str, value: Value, output: Path, beside: dict[Path, bytes]) -> object:
        if value is None:
            return self.cell(value)
        name = f"{output.stem}-masks/{self._masks.name(id_)}"
        if output.parent / name in beside:  # the history has several for an example
            name = f"{name.removesuffix('.png')}.{len(beside)}.png"
        beside[output.parent / name] = self.task.png(value)
        return name

    @cached_property
    def _masks(self) -> MaskNames:
        return MaskNames(self.catalog)


class MaskNames:
    """A mask is named after its id. If an earlier id has that name, a hash is added."""

    def __init__(self, catalog: Catalog) -> None:
        self._ids: dict[str, str] = {}
        self._aliases: dict[str, list[str]] = defaultdict(list)
        for id_ in catalog.ids():
            self._ids.setdefault(_key(_plain(id_)), id_)
            self._ids[_key(_hashed(id_))] = id_
            paths = [PureWindowsPath(each) for each in (id_, catalog.file(id_)) if each]
            for alias in {_key(form) for path in paths for form in (path.name, _stem(path.name))}:
                self._aliases[alias].append(id_)

    def name(self, id_: str) -> str:
        is_first = self._ids.get(_key(_plain(id_))) == id_
        return f"{_plain(id_) if is_first else _hashed(id_)}.png"

    def find(self, stem: str) -> list[str]:
        """The ids that a file may be about. Drawing programs name a mask after its image."""
        for key in (_key(stem), re.sub(r"[-_ .]mask$", "", _key(stem))):
            if found := [self._ids[key]] if key in self._ids else self._aliases.get(key):
                return found
        return []


def _files_below(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """Each file below ``folder``, and its annotator: the subfolder that it lies in, if any."""
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        if not path.is_dir() and not any(map(LITTER.fullmatch, parts)):
            yield path, parts[0] if len(parts) > 1 else None


def _stem(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if stem and f"{dot}{suffix}".lower() in PICTURES else name


def _plain(id_: str) -> str:
    name = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", _stem(id_)))[-60:]
    return f"{name}_" if _DEVICES.fullmatch(name.lower()) else name


def _hashed(id_: str) -> str:
    return f"{_plain(id_)}-{zlib.crc32(id_.encode(errors='replace')):08x}"


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
