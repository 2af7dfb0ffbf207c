"""The numbers in a picture of a mask, however a drawing program has saved it."""

import os
from typing import Any

import numpy as np
from PIL import Image

WHITE = 255


def open_mask(path: str | os.PathLike[str]) -> Image.Image:
    try:
        with Image.open(path, formats=["PNG"]) as image:
            if ";16" in str(image.tile) and image.mode[0] != "I":  # Pillow keeps the high bytes
                raise ValueError("it has several channels of 16 bits. Save it in plain grey")
            return image.copy()
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{str(path)!r:.200} can't be read as a PNG mask ({error})") from None


def pixels_of(image: Any, classes: int) -> np.ndarray:
    """Rows of numbers, or of booleans if the picture can only mean one of two classes."""
    pixels = np.asarray(image)
    has_palette = image.mode == "P"
    if has_palette and _is_indexed(image, classes):
        numbers = pixels.astype(np.int64)
        return np.where((numbers == WHITE) & (classes == 2), -1, numbers)  # this 255 isn't white
    if image.mode[0] in "IF" or (image.mode in "1L" and not image.has_transparency_data):
        return pixels
    layer = np.asarray(image.convert("RGBA"))
    colours, alpha = layer[..., :3], layer[..., 3]
    painted = alpha > alpha.max() // 2
    if not painted.all():
        strokes = colours[painted]
        if classes == 2 and len(strokes) and (strokes == strokes[0]).all():
            return painted
        if not strokes.any(axis=1).all() or not (len(strokes) or (colours == colours[0, 0]).all()):
            raise ValueError(
                "the mask has transparent pixels, which could be of the first class or left out. "
                "Paint them, and save it without an alpha channel"
            )
        colours = colours * painted[..., None]
    if not _is_grey(colours):
        raise ValueError(
            "the mask is in colour. Save class numbers, as grey or as the indices of a palette"
        )
    grey = colours[..., 0]
    if has_palette and WHITE not in pixels and set(np.unique(grey)) <= {0, WHITE}:
        if classes == 2:
            return grey > 0
        if grey.any() and classes <= WHITE:
            raise ValueError(
                "the mask's palette is black and white, and white could be the second class or "
                "255. Save class numbers as grey"
            )
    return grey


def _is_indexed(image: Any, classes: int) -> bool:
    """Whether a palette only colours class numbers. Otherwise a program chose it to save space."""
    indices, colours = np.asarray(image), np.asarray(image.convert("RGBA"))
    if len(clear := indices[colours[..., 3] == 0]):
        if not np.isin(clear, (0, WHITE)).all():
            return False
        return bool(np.isin(indices, [*range(classes), WHITE]).all())
    if ((indices >= classes) & (indices != WHITE)).any():
        return not _is_grey(colours[..., :3])  # grey levels may be numbers, and colours can't
    first = np.array(image.getpalette() or [0, 0, 0]).reshape(-1, 3)[:classes]
    if classes == 2 and first[0].any() and not first[1:].any():  # black is never the second class
        return False
    return not (first.any() and _is_grey(first) and ((first < classes) | (first == WHITE)).all())


def _is_grey(colours: np.ndarray) -> bool:
    return bool((colours == colours[..., :1]).all())
