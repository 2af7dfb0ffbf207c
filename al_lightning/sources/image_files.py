"""The images below a folder. Exported models carry this file."""

import os
import unicodedata
import warnings
from collections import deque
from collections.abc import Collection
from pathlib import Path

SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".jp2", ".pgm", ".png"}
SUFFIXES |= {".apng", ".pbm", ".ppm", ".tga", ".tif", ".tiff", ".webp"}
# These need a plugin for Pillow, or another program. They are listed so that they are named.
_OTHER_IMAGES = {".arw", ".cr2", ".cr3", ".dcm", ".dng", ".exr", ".heic", ".heif", ".hif", ".jxl"}
_OTHER_IMAGES |= {".nef", ".orf", ".psd", ".raf", ".rw2", ".svg"}


def find_images(root: Path, *, without: Collection[Path] = ()) -> dict[str, str]:
    """Each image's path by its id, at any depth, except in hidden folders and ``without``.

    Links are followed last, and only to what has not been seen, so that no image is there twice.
    """
    if not root.is_dir():
        raise NotADirectoryError(f"{root} is not a folder. Give the folder that holds the images.")
    seen = {os.path.realpath(path) for path in without if path.resolve() != root.resolve()}
    found = {}
    waiting = deque([(str(root), os.path.realpath(root), "", True)])
    while waiting:
        path, real, id_, is_folder = waiting.popleft()
        if real in seen:
            continue
        seen.add(real)
        if is_folder:
            for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
                if entry.name.startswith((".", "__MACOSX")):
                    continue
                is_link, name = entry.is_symlink(), f"{id_}/{entry.name}".lstrip("/")
                target = os.path.realpath(entry) if is_link else real + os.sep + entry.name
                add = waiting.append if is_link else waiting.appendleft
                add((entry.path, target, name, entry.is_dir()))
        elif Path(id_).suffix.lower() not in SUFFIXES | _OTHER_IMAGES:
            pass
        elif any("\ud800" <= letter <= "\udfff" for letter in path):
            warnings.warn(f"{path!a} is left out: its name isn't UTF-8.", stacklevel=2)
        elif not Path(path).is_file():
            warnings.warn(f"{path} is left out: it leads to no file.", stacklevel=2)
        else:  # macOS and Linux spell accents differently
            found[unicodedata.normalize("NFC", id_)] = str(Path(path))
    if not found:
        raise ValueError(f"{root} holds no images. These count: {', '.join(sorted(SUFFIXES))}.")
    return found
