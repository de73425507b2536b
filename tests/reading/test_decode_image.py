"""`decode_image`, held to Pillow, with the fast decoder and without."""

import io

import numpy as np
import pytest
import torch
import webdataset as wds
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images

import shardkit
from shardkit.reading import images

PHOTOGRAPH = Image.fromarray(load_sample_images().images[0][:375, :500])


def saved(picture, form="JPEG", **options):
    file = io.BytesIO()
    picture.save(file, form, **options)
    return file.getvalue()


def turned(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return saved(PHOTOGRAPH, exif=exif)


PICTURES = {
    "baseline.jpg": saved(PHOTOGRAPH),
    "progressive.jpeg": saved(PHOTOGRAPH, progressive=True, quality=95, subsampling=0),
    "grey.jpg": saved(PHOTOGRAPH.convert("L")),
    "cmyk.jpg": saved(PHOTOGRAPH.convert("CMYK")),
    **{f"turned{n}.jpg": turned(n) for n in range(1, 9)},
    "small.jpg": saved(PHOTOGRAPH.resize((31, 47))),
    "strip.jpg": saved(PHOTOGRAPH.crop((0, 100, 500, 140))),
    "plain.png": saved(PHOTOGRAPH, "PNG"),
    "alpha.png": saved(PHOTOGRAPH.convert("RGBA"), "PNG"),
    "palette.png": saved(PHOTOGRAPH.convert("P"), "PNG"),
    "misnamed.jpg": saved(PHOTOGRAPH, "PNG"),
    "lossy.webp": saved(PHOTOGRAPH, "WEBP"),
}


def stream_of(folder, samples, **options):
    with shardkit.Writer(folder) as writer:
        for number, sample in enumerate(samples):
            writer.write({"__key__": str(number), **sample})
    return shardkit.Stream(folder, **{"shuffle": False, **options})


@pytest.fixture(params=["fast", "pillow"])
def decoder(request, monkeypatch):
    if request.param == "pillow":
        monkeypatch.setattr(images, "has_fast_decoder", lambda: False)


def by_pillow(data, size):
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    width, height = (size * side // min(picture.size) for side in picture.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    resized = picture.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized.crop((left, top, left + size, top + size))).transpose(2, 0, 1)


def test_the_centre_is_within_one_level_of_pillows(tmp_path, decoder):
    samples = [{name.partition(".")[2]: data, "cls": 3} for name, data in PICTURES.items()]
    decoded = stream_of(tmp_path, samples).decode_image(224)
    for (name, data), sample in zip(PICTURES.items(), decoded, strict=True):
        image = sample.pop("image")
        assert (image.shape, image.dtype, list(sample)) == ((3, 224, 224), "u1", ["__key__", "cls"])
        assert sample["cls"] == 3
        assert np.abs(image.astype(int) - by_pillow(data, 224)).mean() < 1, name


def test_random_crops_are_the_same_with_either_decoder(tmp_path, monkeypatch):
    stream = stream_of(tmp_path, [{"jpg": data} for data in PICTURES.values()])
    fast = [sample["image"] for sample in stream.decode_image(96, crop="random", flip=True)]
    monkeypatch.setattr(images, "has_fast_decoder", lambda: False)
    stream.set_epoch(0)
    slow = [sample["image"] for sample in stream.decode_image(96, crop="random", flip=True)]
    assert np.abs(np.array(fast, int) - slow).mean(axis=(1, 2, 3)).max() < 1


def test_random_crops_have_torchvisions_areas_and_ratios_and_half_are_flipped(tmp_path):
    rows, columns = np.mgrid[:256, :256].astype(np.uint8)
    ramp = saved(Image.fromarray(np.dstack([rows, columns, rows])), "PNG")
    stream = stream_of(tmp_path, [{"png": ramp}] * 400).decode_image(128, crop="random", flip=True)
    [batch] = shardkit.Loader(stream, 400, threads=2)
    assert (batch["image"].dtype, batch["image"].is_contiguous()) == (torch.uint8, True)
    pixels = batch["image"].numpy().astype(int)
    heights, widths = (
        pixels[:, 0, -1, 0] - pixels[:, 0, 0, 0],
        np.diff(pixels[:, 1, 0, ::127])[:, 0],
    )
    areas, ratios = heights * abs(widths) / 256**2, abs(widths) / heights
    assert 0.07 < areas.min() < 0.1 < 0.4 < areas.mean() < 0.55 < 0.85 < areas.max() <= 1
    assert 0.73 < ratios.min() < 0.78 < 1.28 < ratios.max() < 1.37
    assert 0.4 < (widths < 0).mean() < 0.6


def test_sixteen_bits_are_scaled(tmp_path):
    values = np.array([[0, 257], [32896, 65535]], np.uint16)
    [sample] = stream_of(tmp_path, [{"png": saved(Image.fromarray(values), "PNG")}]).decode_image(2)
    assert sample["image"].tolist() == [[[0, 1], [128, 255]]] * 3


@pytest.mark.parametrize("data", [b"no picture", b"", PICTURES["baseline.jpg"][:5000], b"\xff\xd8"])
def test_a_broken_picture_is_named_or_goes_to_the_handler(tmp_path, decoder, data):
    stream = stream_of(tmp_path, [{"jpg": PICTURES["small.jpg"]}, {"jpg": data}])
    with pytest.raises(shardkit.InputError, match="'jpg' of sample '1'"):
        list(stream.decode_image(8))
    loader = shardkit.Loader(stream.decode_image(8, handler=wds.ignore_and_continue), 2)
    assert ([batch["__key__"] for batch in loader], loader.stats()["skipped"]) == ([["0"]], 1)


def test_one_of_several_pictures_must_be_named(tmp_path):
    mask = PICTURES["palette.png"]
    stream = stream_of(tmp_path, [{"jpg": PICTURES["small.jpg"], "label.png": mask}])
    with pytest.raises(shardkit.InputError, match=r"'jpg', 'label\.png'.*field="):
        list(stream.decode_image(8))
    [sample] = stream.decode_image(8, field="png;jpg")
    assert (sample["image"].shape, sample["label.png"]) == ((3, 8, 8), mask)
    with pytest.raises(shardkit.InputError, match="crop"):
        stream.decode_image(8, crop="centre")


def test_a_tuple_is_refused_with_the_right_order_of_stages(tmp_path):
    stream = stream_of(tmp_path, [{"jpg": PICTURES["small.jpg"]}])
    with pytest.raises(shardkit.InputError, match="before `to_tuple`"):
        list(stream.to_tuple("jpg").decode_image(8))
