import io
import random

import PIL.Image
import pytest

from agent_cli import Image, ToolError
from agent_cli.files.images import SENT_BYTES, scaled


def saved(pixels, kind, **options):
    file = io.BytesIO()
    pixels.save(file, kind, **options)
    return Image(file.getvalue(), "shot")


def opened(image):
    return PIL.Image.open(io.BytesIO(image.data))


def test_a_picture_that_fits_is_not_touched():
    image = saved(PIL.Image.new("RGB", (2000, 30)), "JPEG")
    assert scaled(image) is image


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "1", "I;16"])
def test_a_large_screenshot_stays_png_and_is_scaled_once(mode):
    once = scaled(saved(PIL.Image.new(mode, (4000, 100)), "PNG"))
    assert (opened(once).format, opened(once).size, once.name) == ("PNG", (2000, 50), "shot")
    assert scaled(once) is once


def test_a_heavy_picture_becomes_light_enough():
    noise = PIL.Image.frombytes("RGB", (1300, 1300), random.Random(0).randbytes(1300 * 1300 * 3))
    image = saved(noise, "PNG", compress_level=0)
    assert len(scaled(image).data) <= SENT_BYTES < len(image.data)


def test_a_photo_is_turned_upright():
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    assert opened(scaled(saved(PIL.Image.new("RGB", (40, 20)), "JPEG", exif=exif))).size == (20, 40)


def test_a_small_file_of_too_many_pixels_is_refused():
    with pytest.raises(ToolError, match="too large"):
        scaled(saved(PIL.Image.new("1", (12_000, 12_000)), "PNG"))


def test_a_cut_picture_is_called_damaged():
    with pytest.raises(ToolError, match="damaged"):
        scaled(Image(saved(PIL.Image.new("RGB", (4000, 100)), "PNG").data[:200]))
