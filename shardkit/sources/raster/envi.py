"""ENVI: a text header beside raw values.

GDAL fills a short data file with zeros and guesses at what a header leaves out, so it is asked
only for the georeference.
"""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from shardkit.errors import InputError
from shardkit.sources.inputs import InputFile
from shardkit.sources.protocols import Log
from shardkit.sources.raster.gdal import envi_georeference
from shardkit.sources.raster.raster import Raster, Shape
from shardkit.sources.raster.raw import RawLayout, raw_raster
from shardkit.units import MiB

DATA_SUFFIXES = (
    ".img",
    ".dat",
    ".raw",
    ".bil",
    ".bsq",
    ".bip",
    ".bin",
    ".envi",
    ".cube",
    ".hyspex",
)

_NEVER_DATA = (".hdr", ".png", ".jpg", ".txt", ".xml", ".json", ".csv", ".sta", ".prj", ".log")
_MOST_HEADER_BYTES = 16 * MiB
_ENTRY = re.compile(r"^[ \t]*([^=;\n{}]+)=[ \t]*(?:\s*\{([^}]*)\}|([^\n]*))", re.MULTILINE)
# A line that starts with a semicolon, but for a last brace that may close a list.
_COMMENT = re.compile(r"^[ \t]*;(?:[^{}\n]*(?=\}[ \t]*$)|.*)", re.MULTILINE)
_TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 6: "c8", 9: "c16"}
_TYPES |= {12: "u2", 13: "u4", 14: "i8", 15: "u8"}
_INTERLEAVES = {"bsq": "chw", "bil": "hcw", "bip": "hwc"}
_NUMBER_LISTS = {
    "wavelength": "wavelengths",
    "fwhm": "fwhm",
    "data gain values": "scale",
    "data offset values": "offset",
}
_NUMBERS = {"data ignore value": "nodata", "reflectance scale factor": "reflectance_scale_factor"}
_MAP_ENTRIES = ("map info", "projection info", "coordinate system string")


def is_header(file: InputFile) -> bool:
    """Other formats end in .hdr too."""
    if not file.name.lower().endswith(".hdr"):
        return False
    with file.open() as stream:
        return stream.read(64).lstrip(b"\xef\xbb\xbf \t\r\n").upper().startswith(b"ENVI")


def header_of(data: InputFile) -> InputFile | None:
    """Return the header of a.img, which is a.img.hdr or a.hdr."""
    name = data.name.rpartition("/")[2]
    if header := _header_named(data, name):
        return header
    stem, dot, suffix = name.rpartition(".")
    if not stem or (suffix := dot + suffix.lower()) in _NEVER_DATA:
        return None
    header = _header_named(data, stem)
    # Sensors have suffixes of their own, which count where there is no usual one.
    return header if header and (suffix in DATA_SUFFIXES or not data_of(header)) else None


def _header_named(beside: InputFile, stem: str) -> InputFile | None:
    found = (beside.sibling(stem + suffix) for suffix in (".hdr", ".HDR"))
    return next((file for file in found if file and is_header(file)), None)


def data_of(header: InputFile) -> list[InputFile]:
    """Return the files with a usual suffix that a header may describe."""
    stem = header.name.rpartition("/")[2][: -len(".hdr")]
    found = (
        header.sibling(stem + suffix) or header.sibling(stem + suffix.upper())
        for suffix in ("", *DATA_SUFFIXES)
    )
    own = InputFile(header.store, header.name)
    return [file for file in found if file and _usual_header(file) == own]


def _usual_header(data: InputFile) -> InputFile | None:
    name = data.name.rpartition("/")[2]
    return _header_named(data, name) or _header_named(data, name.rpartition(".")[0])


def describe_envi(data: InputFile, header_file: InputFile, log: Log) -> Raster:
    header = _EnviHeader(header_file)
    shape = Shape(*(header.integer(name, least=1) for name in ("lines", "samples", "bands")))
    dtype = np.dtype(header.choice("data type", _TYPES))
    if dtype.itemsize > 1 and "byte order" not in header.entries:
        log.warn(f"{header_file.url} gives no byte order, so it is read as little-endian.")
    dtype = dtype.newbyteorder(header.choice("byte order", {0: "<", 1: ">"}, "0"))
    order = header.choice("interleave", _INTERLEAVES, "bsq" if shape.bands == 1 else None)
    for name in ("file compression", "major frame offsets", "minor frame offsets"):
        if any(header.numbers(name) or ()):
            raise InputError(f"{header_file.url} sets `{name}`; expected plain values only.")
    layout = RawLayout.packed(shape, dtype, header.integer("header offset", 0, "0"), order)
    if data.size() > layout.end:
        log.warn(
            f"{data.url} has {data.size():,} bytes, of which its header describes only "
            f"{layout.end:,}. Check the header's lines, samples, bands and data type."
        )
    for name in (*_NUMBER_LISTS, "bbl"):
        listed = header.numbers(name)
        if listed and (len(listed) != shape.bands or str in map(type, listed)):
            log.warn(f"{header_file.url}: `{name}` does not list one number for each band.")
    return raw_raster(data, layout, _metadata(header))


def _metadata(header: "_EnviHeader") -> dict[str, Any]:
    metadata: dict[str, Any] = {ours: header.numbers(name) for name, ours in _NUMBER_LISTS.items()}
    metadata |= {ours: (header.numbers(name) or [None])[0] for name, ours in _NUMBERS.items()}
    metadata["wavelength_units"] = header.entries.get("wavelength units")
    metadata["band_names"] = header.texts("band names")
    metadata["class_names"] = header.texts("class names")
    if usable := header.numbers("bbl"):
        metadata["bad_bands"] = [band for band, good in enumerate(usable, 1) if not good]
    if "map info" in header.entries:
        given = {name: header.entries[name] for name in _MAP_ENTRIES if name in header.entries}
        metadata |= envi_georeference(header.file, given)
    return metadata


class _EnviHeader:
    def __init__(self, file: InputFile) -> None:
        self.file = file
        with file.open() as stream:
            data = stream.read(_MOST_HEADER_BYTES)
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
        self.entries = {
            " ".join(name.lower().split()): (listed or single).strip()
            for name, listed, single in _ENTRY.findall(_COMMENT.sub("", text.replace("\r", "\n")))
        }

    def integer(self, name: str, least: int, default: str | None = None) -> int:
        with suppress(ValueError):
            if (number := int(self.entries.get(name, default) or "")) >= least:
                return number
        raise self._wrong(name, f"a whole number from {least} up")

    def choice(self, name: str, choices: dict[Any, Any], default: str | None = None) -> Any:
        spelled = {str(choice): meaning for choice, meaning in choices.items()}
        if (value := (self.entries.get(name, default) or "").lower()) not in spelled:
            raise self._wrong(name, "one of " + ", ".join(spelled))
        return spelled[value]

    def texts(self, name: str) -> list[str] | None:
        return _items(self.entries.get(name, "")) or None

    def numbers(self, name: str) -> list[Any] | None:
        """An item that is no number stays as text, since the values do not depend on it."""
        listed = re.sub(";.*", "", self.entries.get(name, ""))
        return [_number(item) for item in _items(listed)] or None

    def _wrong(self, name: str, expected: str) -> InputError:
        found = f"is {self.entries[name]!r:.40}" if name in self.entries else "is missing"
        return InputError(f"{self.file.url}: `{name}` {found}, expected {expected}.")


def _items(listed: str) -> list[str]:
    items = listed.strip(", \n").split(",")
    return [item.strip() for item in items] if any(items) else []


def _number(text: str) -> int | float | str:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text
