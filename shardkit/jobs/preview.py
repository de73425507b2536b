"""A contact sheet: samples from all over a dataset, each with its key and class."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from shardkit.dataset.dataset import Dataset, view_of
from shardkit.errors import InputError, warn
from shardkit.format.samples import Sample
from shardkit.jobs.pictures import can_show, pictures
from shardkit.packing.folder import writing
from shardkit.units import GB, plural

_PICTURES_A_ROW, _ROWS = 8, 4
_SIDE, _GAP, _LINE = 144, 10, 15
_MOST_READ_BYTES = 0.5 * GB


class _Cell(NamedTuple):
    pictures: Sequence[Image.Image | None]
    captions: Sequence[str]


def draw_preview(dataset: Dataset, path: Path) -> int:
    """Write the sheet, and return how many samples it shows."""
    catalog = view_of(dataset).catalog
    manifest = catalog.manifest
    cells = []
    if len(dataset) and any(map(can_show, manifest.fields)):
        sample_bytes = sum(shard.raw_bytes for shard in manifest.all_shards) / len(dataset)
        count = min(len(dataset), _PICTURES_A_ROW * _ROWS, 1 + int(_MOST_READ_BYTES / sample_bytes))
        for sample in dataset.__getitems__((np.arange(count) * len(dataset) // count).tolist()):
            if found := list(pictures(sample, manifest.source))[:_PICTURES_A_ROW]:
                cells.append(_Cell(found, _captions(sample, manifest.classes)))
    if not cells:
        raise InputError(
            f"--preview found no image or patch in {catalog.store.url}. It draws image files, and "
            "`npy` arrays of height x width (x bands)."
        )
    if broken := [cell.captions[0] for cell in cells if any(p is None for p in cell.pictures)]:
        warn(f"{plural(len(broken), 'sample')} could not be decoded. The first is {broken[0]!r}.")
    with writing(path):
        _lay_out(cells).save(path)
    return len(cells)


def _captions(sample: Sample, classes: Sequence[str]) -> list[str]:
    label = sample.get("cls", b"")[:18].decode(errors="replace")
    if label.isdecimal() and int(label) < len(classes):
        label = classes[int(label)]
    return [sample["__key__"], label]


def _lay_out(cells: Sequence[_Cell]) -> Image.Image:
    most = max(len(cell.pictures) for cell in cells)
    columns = min(len(cells), _PICTURES_A_ROW // most)
    lines = 1 + any(cell.captions[1] for cell in cells)
    width, height = most * (_SIDE + 2) + _GAP, _SIDE + lines * _LINE + _GAP
    rows = -(-len(cells) // columns)
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), "#eeeeee")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default()
    for number, cell in enumerate(cells):
        x, y = _GAP + number % columns * width, _GAP + number // columns * height
        for place, picture in enumerate(cell.pictures):
            left = x + place * (_SIDE + 2)
            if picture is None:
                pen.text((left + 20, y + _SIDE // 2), "cannot be decoded", "red", font)
            else:
                fitted = _fitted(picture)
                sheet.paste(fitted, (left + (_SIDE - fitted.width) // 2, y + _SIDE - fitted.height))
        for line, caption in enumerate(cell.captions):
            text = _shortened(caption, font, width - _GAP)
            pen.text((x, y + _SIDE + 2 + line * _LINE), text, "#1f4e8c" if line else "black", font)
    return sheet


def _fitted(picture: Image.Image) -> Image.Image:
    scale = _SIDE / max(picture.size)
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    return picture.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS)


def _shortened(caption: str, font: Any, width: int) -> str:
    """Keep the end, where keys differ. The font has little beyond ASCII."""
    text = ascii(caption)[1:-1]
    if font.getlength(text) <= width:
        return text
    text = text[-width:]
    while font.getlength(f"...{text}") > width:
        text = text[1:]
    return f"...{text}"
