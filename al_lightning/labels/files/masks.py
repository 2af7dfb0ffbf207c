"""PNG masks in a folder: what each is called, and whose it is."""

import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath

from al_lightning.labels.files.folder import LITTER, PICTURES
from al_lightning.labels.ledger import Ledger

FOLDER = "masks"
_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d")  # no file on Windows may be called so


class MaskNames:
    """A mask is named after its id. If an earlier id has that name, a hash is added.

    Args:
        others: Ids that have not been asked about, but may be answered.
    """

    def __init__(self, ledger: Ledger, others: Iterable[str] = ()) -> None:
        self._ids: dict[str, str] = {}
        self._aliases: dict[str, list[str]] = defaultdict(list)
        asked = ledger.records.asked
        # A mask keeps the name that its query gave it, although its example may have moved since.
        queries = dict.fromkeys(question.query for question in ledger.records.questions)
        posed = [id_ for query in queries for id_ in ledger.records.ids_in(query).values()]
        for id_ in dict.fromkeys([*posed, *asked, *others]):
            self._ids.setdefault(_key(_plain(id_)), id_)
            self._ids[_key(_hashed(id_))] = id_
            file = ledger.shown(id_).file if id_ in asked else None
            paths = [PureWindowsPath(each) for each in (id_, file) if each]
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


def mask_files(folder: Path) -> Iterator[tuple[Path, str | None]]:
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
