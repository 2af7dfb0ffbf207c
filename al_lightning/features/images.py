"""Reading an image file as a person's viewer shows it."""

import os
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

MAX_BYTES, MAX_PIXELS = 100_000_000, 120_000_000


def open_image(path: str | os.PathLike[str], *, at_least: int) -> Image.Image:
    """An upright RGB image. A JPEG is decoded coarsely, down to ``at_least`` pixels a side.

    Raises:
        ValueError: With the cause, if the file is unreadable or over a limit.
    """
    try:
        if (size := Path(path).stat().st_size) > MAX_BYTES:
            raise ValueError(f"{size / 1e6:.0f} MB is over the limit of {MAX_BYTES / 1e6:.0f} MB")
        quiet = warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
        with quiet, Image.open(path) as original:
            if original.width * original.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            original.draft("RGB", (at_least, at_least))
            return _as_rgb(ImageOps.exif_transpose(original))
    except Image.DecompressionBombError as error:
        raise ValueError(f"it is over the limit of {MAX_PIXELS / 1e6:.0f} megapixels") from error
    except (OSError, SyntaxError) as error:  # Pillow reports a broken PNG as a SyntaxError
        raise ValueError(f"it can't be read as an image ({error})") from error


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip 16-bit grey to white
        levels = np.nan_to_num(np.asarray(image, dtype=np.float32)).clip(min=0)
        image = Image.fromarray((levels * (255 / (levels.max() or 1))).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")
