"""Masks as drawing programs and data sets hold them."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from al_lightning.tasks import Segmentation

CRACK = np.array([[1, 0, 0, 0, 0], [0, 1, 1, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 1, 1]], np.uint8)
STREET = np.array([[2, 2, 2, 0, 0], [1, 0, 2, 2, 2], [1, 1, 255, 0, 2], [0, 0, 2, 2, 2]], np.uint8)
BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (200, 0, 0), (0, 200, 0)


def task(classes, ignore=255):
    return Segmentation.of(list("abcd")[:classes]).with_settings(ignore=ignore)


def read(image, task):
    image.save("mask.png")
    return task.mask(task.parse("mask.png")).tolist()


def grey(pixels):
    return Image.fromarray(pixels.astype(np.uint8))


def indexed(pixels, *colours, clear=None):
    image = grey(pixels)
    image.putpalette([level for colour in colours for level in colour])
    image.info |= {} if clear is None else {"transparency": clear}
    return image


def layer(colours, alpha):
    image = Image.fromarray(np.broadcast_to(np.uint8(colours), (*alpha.shape, 3)).copy())
    image.putalpha(grey(alpha))
    return image


TWO_CLASSES = {
    "numbers": grey(CRACK),
    "1 bit": grey(255 * CRACK).convert("1"),
    "16 bits": Image.fromarray(CRACK.astype("u2") * 65535),
    "black first": indexed(CRACK, BLACK, WHITE),
    "white first": indexed(1 - CRACK, WHITE, BLACK),
    "the web's palette": grey(255 * CRACK).convert("RGB").convert("P"),
    "coloured numbers": indexed(CRACK, GREEN, RED),
    "red on white": indexed(CRACK, WHITE, RED),
    "no colours": indexed(CRACK, BLACK, BLACK),
    "a clear background": indexed(CRACK, WHITE, BLACK, clear=0),
    "a clear second index": indexed(1 - CRACK, RED, BLACK, clear=1),
    "black strokes": layer(BLACK, 255 * CRACK),
    "white strokes": layer(WHITE, 255 * CRACK),
    "faint red strokes": layer(RED, 90 * CRACK),
    "strokes in grey": layer(BLACK, 255 * CRACK).convert("LA"),
}


@pytest.mark.parametrize("ignore", [None, -100, 255])
@pytest.mark.parametrize("form", TWO_CLASSES)
def test_two_classes(form, ignore):
    assert read(TWO_CLASSES[form], task(2, ignore)) == CRACK.tolist()


@pytest.mark.parametrize(
    ("image", "number"),
    [
        (indexed(0 * CRACK, WHITE, RED), 0),
        (indexed(0 * CRACK + 1, BLACK, BLACK), 1),
        (grey(0 * CRACK + 255).convert("RGB").quantize(2), 1),
        (grey(0 * CRACK).convert("RGB").quantize(2), 0),
        (layer(BLACK, 0 * CRACK), 0),
        (layer(WHITE, 0 * CRACK), 0),
    ],
)
def test_a_mask_of_one_class(image, number):
    assert np.unique(read(image, task(2))).tolist() == [number]


@pytest.mark.parametrize(
    "image",
    [
        indexed(STREET, RED, BLACK, GREEN, *[WHITE] * 253),
        indexed(STREET, BLACK, (128, 128, 128), *[WHITE] * 254),
        indexed(STREET, BLACK, RED, GREEN, *[WHITE] * 253, clear=0),
        grey(STREET).convert("RGB").quantize(4),
        grey(STREET).convert("RGBA"),
        layer(np.where(STREET, STREET, 77)[..., None], 255 * (STREET > 0)),
    ],
)
def test_several_classes(image):
    assert read(image, task(3)) == STREET.tolist()


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_white_is_the_second_class_unless_the_loss_ignores_255(mode):
    image = grey(255 * CRACK).convert(mode)
    assert read(image, task(2, -100)) == CRACK.tolist()
    with pytest.raises(ValueError, match="only 0 and 255, and the loss ignores 255"):
        read(image, task(2))


@pytest.mark.parametrize(
    "image",
    [Image.fromarray(CRACK.astype("u2") * 255), indexed(255 * CRACK, BLACK, RED, *[WHITE] * 254)],
)
def test_255_is_left_out_where_it_cannot_be_white(image):
    assert read(image, task(2)) == (255 * CRACK).tolist()


@pytest.mark.parametrize(
    ("image", "classes", "message"),
    [
        (layer(STREET[..., None], 255 * CRACK), 3, "transparent"),
        (layer(255 * CRACK[..., None], 0 * CRACK), 2, "transparent"),
        (indexed(1 - CRACK, RED, BLACK), 2, "in colour"),
        (indexed(1 - CRACK, WHITE, BLACK), 3, "black and white"),
    ],
)
def test_what_could_mean_two_things_is_refused(image, classes, message):
    with pytest.raises(ValueError, match=message):
        read(image, task(classes))


def test_numbers_in_three_channels_of_16_bits_are_not_read_as_zeros():
    def chunk(name, content):
        body = name + content
        return struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0))
    pixel = chunk(b"IDAT", zlib.compress(b"\0" + b"\0\2" * 3))
    Path("mask.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixel + chunk(b"IEND", b""))
    with pytest.raises(ValueError, match="16 bits"):
        task(3).parse("mask.png")


@pytest.mark.parametrize("axis", [0, 2])
def test_an_answer_may_have_a_plane_for_each_class(axis):
    planes = np.stack([number == STREET for number in range(3)], axis)
    assert task(3).parse(planes) == task(3).parse(STREET)
    with pytest.raises(ValueError, match="planes overlap"):
        task(3).parse(planes | np.roll(planes, 1, axis))


@pytest.mark.parametrize("seed", range(20))
def test_masks_keep_their_classes_through_changes_and_files(seed):
    rng, now = np.random.default_rng(seed), task(4, ignore=(255, -100)[seed % 2])
    names = rng.choice([*"abcd", ""], (3, 4))
    value = now.parse([[now.classes.find(name) if name else -1 for name in row] for row in names])
    for _ in range(6):
        classes = now.classes
        gone, heir = rng.choice(classes.names, 2, replace=False)
        if len(classes) > 2 and rng.random() < 0.6:
            changes, names = (
                [classes.merging(gone, into=heir)],
                np.where(names == gone, heir, names),
            )
        else:
            changes = classes.adding(sorted({*"abcd"} - {*classes.names})[:1])
        now = now.with_classes(classes.after(changes))
        Path("mask.png").write_bytes(now.png(value))
        for stored in (value, now.parse("mask.png")):
            assert np.array_equal(
                np.array([*now.classes.names, ""])[now.target(stored).array()], names
            )
