"""A value is stored whole, or the user is told what is lost."""

import io
import warnings

import msgpack
import numpy as np
import pytest
import webdataset
from PIL import Image, ImageOps

import shardkit
from shardkit.errors import ShardkitWarning
from tests.support.packing import strict_warnings

pytestmark = strict_warnings

HEIGHTS = np.array([[3, 300, 4000], [20_000, 40_000, 65_535]], "u2")


def written(folder, field, value):
    with shardkit.Writer(folder) as writer:
        writer.write({"__key__": "a", field: value})
    return shardkit.Dataset(folder)


def stored_image(folder, field, value):
    return Image.open(io.BytesIO(written(folder, field, value)[0][field]))


def reopened(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return Image.open(file)


def sideways(kind="JPEG"):
    exif = Image.Exif()
    exif[274] = 8
    return reopened(Image.new("RGB", (6, 2)), kind, exif=exif)


def pages(kind):
    first, *others = (Image.new("L", (2, 2), 50 * n) for n in range(3))
    return reopened(first, kind, save_all=True, append_images=others)


@pytest.mark.parametrize("field", ["png", "tif", "pgm"])
def test_sixteen_bits_are_kept_where_the_format_has_them(tmp_path, field):
    assert np.asarray(stored_image(tmp_path, field, HEIGHTS)).tolist() == HEIGHTS.tolist()


def test_a_pil_image_of_floats_is_kept_as_tiff(tmp_path):
    depths = HEIGHTS.astype("f4") / 7
    assert (np.asarray(stored_image(tmp_path, "tiff", Image.fromarray(depths))) == depths).all()


@pytest.mark.parametrize("source", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("field", ["jpg", "png", "webp", "tiff"])
def test_a_photograph_keeps_its_orientation(tmp_path, source, field):
    assert ImageOps.exif_transpose(stored_image(tmp_path, field, sideways(source))).size == (2, 6)


def test_an_image_that_was_turned_upright_is_not_turned_again(tmp_path):
    upright = ImageOps.exif_transpose(sideways())
    assert ImageOps.exif_transpose(stored_image(tmp_path, "jpg", upright)).size == (2, 6)


@pytest.mark.parametrize(
    ("field", "make", "loss"),
    [
        ("tiff", lambda: HEIGHTS / 65_535, "rounded to 8 bits"),
        ("depth.png", lambda: np.full((2, 2, 3), 0.001, "f4"), "rounded to 8 bits"),
        ("tif", lambda: pages("TIFF"), "several pages"),
        ("png", lambda: pages("GIF"), "several pages"),
        ("bmp", sideways, "orientation"),
        ("ppm", lambda: np.zeros((2, 2, 4), "u1"), "transparency"),
    ],
)
def test_what_an_image_loses_is_named(tmp_path, field, make, loss):
    with pytest.warns(ShardkitWarning, match=loss):
        written(tmp_path, field, make())


def test_one_page_can_be_chosen(tmp_path):
    (image := pages("TIFF")).seek(2)
    assert stored_image(tmp_path, "png", image.copy()).getpixel((0, 0)) == 100


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("webp", HEIGHTS, "from 0 to 255"),
        ("webp", Image.fromarray(np.full((2, 2), 0.5, "f4")), "whole numbers"),
        ("pgm", Image.fromarray(np.full((2, 2), 70_000, "i4")), "65,535"),
        ("jpg", HEIGHTS, "cannot be stored"),
        ("wav", "clips/1.wav", "not its path"),
        ("left.mp4", "https://example.org/1", "not its path"),
        ("flac.gz", "1.flac", "not its path"),
        ("npy", "features/1.npy", "not its path"),
    ],
)
def test_what_a_suffix_cannot_hold_is_refused(tmp_path, field, value, message):
    with pytest.raises(shardkit.InputError, match=message):
        written(tmp_path, field, value)


@pytest.mark.parametrize("value", [{1: "a"}, [{"names": {2.5: "b"}}]])
def test_msgpack_keys_that_decode_refuses_get_a_warning(tmp_path, value):
    with pytest.warns(ShardkitWarning, match="keys are not text"):
        data = written(tmp_path, "mp", value)[0]["mp"]
    assert msgpack.unpackb(data, strict_map_key=False) == value


@pytest.mark.parametrize("field", ["depth.png", "tiff", "pgm"])
def test_decode_warns_that_it_clips_sixteen_bits(tmp_path, field):
    stream = shardkit.Stream(written(tmp_path, field, HEIGHTS))
    with pytest.warns(ShardkitWarning, match=f"`{field}` holds images of more than 8 bits"):
        [sample] = stream.decode("l8")
    assert sample[field].tolist() == np.minimum(HEIGHTS, 255).tolist()


def test_the_advised_decoder_keeps_sixteen_bits_in_silence(tmp_path):
    with shardkit.Writer(tmp_path) as writer:
        writer.write({"__key__": "a", "depth.png": HEIGHTS, "png": np.zeros((2, 2), "u1")})
    own = webdataset.handle_extension("depth.png", lambda data: Image.open(io.BytesIO(data)))
    with warnings.catch_warnings():
        warnings.simplefilter("error", ShardkitWarning)
        [sample] = shardkit.Stream(tmp_path).decode(own, "rgb8")
    assert np.asarray(sample["depth.png"]).tolist() == HEIGHTS.tolist()
