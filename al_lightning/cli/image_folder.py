"""``data=folder``: image files, whose ids are their paths below the folder."""

import os
import unicodedata
import warnings
from collections.abc import Collection
from pathlib import Path

from al_lightning._strings import Strings
from al_lightning.cli.listing import Listing
from al_lightning.labels.files.tables import FileFaults
from al_lightning.tasks import Task

# Some of these need a Pillow plugin. They are listed so that such a file is named, not ignored.
SUFFIXES = {".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm"}
SUFFIXES |= {".tif", ".tiff", ".webp"}


def list_images(root: Path, *, without: Collection[Path] = ()) -> Listing:
    """Every image at any depth, except in hidden folders and those named ``without``."""
    if not root.is_dir():
        raise NotADirectoryError(f"{root} is not a folder. Give the folder that holds the images.")
    seen, found = {path.resolve() for path in (root, *without)}, {}
    for parent, folders, files in os.walk(root, followlinks=True):
        for name in sorted(folders):
            target = Path(parent, name).resolve()
            if name.startswith((".", "__MACOSX")) or target in seen:
                folders.remove(name)
            seen.add(target)
        folders.sort()
        for path in (Path(parent, name) for name in files if not name.startswith(".")):
            if path.suffix.lower() not in SUFFIXES:
                continue
            if any("\ud800" <= letter <= "\udfff" for letter in str(path)):
                warnings.warn(f"{str(path)!a} is left out: its name isn't UTF-8.", stacklevel=2)
            else:  # macOS and Linux spell accents differently
                found[unicodedata.normalize("NFC", path.relative_to(root).as_posix())] = str(path)
    if not found:
        raise ValueError(f"{root} holds no images. These count: {', '.join(sorted(SUFFIXES))}.")
    ids = sorted(found)
    return Listing(Strings(ids), Strings(map(found.__getitem__, ids)), {})


def list_test_images(root: Path, task: Task) -> Listing:
    """Images in one subfolder per class, named by the class's name or number."""
    listing, read_class, faults = list_images(root), task.read, {}
    for at, id_ in enumerate(listing.ids):
        folder, slash, _ = id_.partition("/")
        try:
            if not slash:
                raise ValueError("a test image must lie in a subfolder named after its class")
            listing.labels[at] = read_class(folder)
        except ValueError as fault:
            faults[folder] = f"{root / folder}: {fault}."
    if faults:
        raise FileFaults(list(faults.values()))
    return listing
