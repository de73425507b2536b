"""Files of named arrays: which array is the scene, and which of its axes is which."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardkit.errors import InputError, warn
from shardkit.sources.inputs import InputFile, first_few
from shardkit.sources.raster.raster import Pixels, Shape, Window, as_slice

_ROW_WORDS = "y ny lat latitude rlat nlat row line height northing downtrack scanline south"
_COLUMN_WORDS = "x nx lon longitude rlon nlon col column sample width easting crosstrack west cell"
_BAND_WORDS = "band channel wavelength wavelen wl wvl spectral time level lev depth"
_ROLES = {
    word + ending: role
    for role, words in zip("hwc", (_ROW_WORDS, _COLUMN_WORDS, _BAND_WORDS), strict=True)
    for word in words.split()
    for ending in ("", "s")
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    shape: tuple[int, ...]
    dimensions: Sequence[str] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def long_axes(self) -> int:
        return sum(size > 1 for size in self.shape)

    def __str__(self) -> str:
        return f"{self.name} ({' x '.join(map(str, self.shape))})".lstrip()


@dataclass(frozen=True, slots=True)
class ArrayOptions:
    """What the options say about the array to read."""

    variable: str | None = None
    axes: str | None = None
    labels_of: Shape | None = None
    """The scene's shape, if this is its labels."""
    other_than: str | None = None
    """The scene's variable, if its labels are in the same file."""


@dataclass(frozen=True, slots=True)
class Axes:
    """The places of height, width and bands among an array's axes. Any other has length one."""

    places: tuple[int, ...]
    """There is no third where the array has no axis for bands."""
    count: int

    @property
    def order(self) -> str:
        """The axes as they are stored, such as "chw"."""
        stored = "".join("hwc"[self.places.index(place)] for place in sorted(self.places))
        return stored if len(stored) == 3 else "c" + stored

    def pick(self, numbers: Sequence[int]) -> Shape:
        """Return the three of a shape, a chunk's shape or strides that matter."""
        return Shape(*[*(int(numbers[place]) for place in self.places), 1][:3])

    def read(self, array: Any, window: Window) -> Pixels:
        index: list[Any] = [0] * self.count
        for place, numbers in zip(self.places, window, strict=False):
            index[place] = as_slice(numbers)
        values: Pixels = array[tuple(index)].transpose(np.argsort(np.argsort(self.places)))
        return values if values.ndim == 3 else values[:, :, None]


def choose_variable(
    file: InputFile, variables: Sequence[Variable], options: ArrayOptions
) -> Variable:
    """Return the one that is asked for, or else the only one with three axes, or with two."""
    arrays = [each for each in variables if len(each.shape) >= 2 and all(each.shape)]
    option = f"--labels {shlex.quote(file.name)}:NAME" if options.labels_of else "--variable NAME"
    if options.variable is not None:
        name = options.variable.strip("/")
        fitting = [each for each in arrays if each.name == name]
        fitting = fitting or [each for each in arrays if each.name.endswith("/" + name)]
    else:
        arrays = [each for each in arrays if each.name != options.other_than]
        fitting = _likely(arrays, options) or arrays
    if len(fitting) == 1:
        return fitting[0]
    if not arrays:
        raise InputError(
            f"{file.url} holds no array of numbers with two axes or more "
            + ("for the labels." if options.labels_of else "(--from files would keep it as it is).")
        )
    problem = "several arrays" if fitting else f"no array {options.variable!r}"
    choices = first_few(
        map(str, fitting if fitting and (options.variable or options.labels_of) else arrays), 40
    )
    raise InputError(f"{file.url} holds {problem}. Choose with {option} among: {choices}.")


def _likely(arrays: list[Variable], options: ArrayOptions) -> list[Variable]:
    # By the CF conventions, these attributes name arrays that only describe another.
    describing = " ".join(
        text(each.attributes.get(name, "")) for each in arrays for name in ("coordinates", "bounds")
    ).split()
    images = [
        each
        for each in arrays
        if each.long_axes >= 2
        and each.name.rpartition("/")[2] not in describing
        and not each.name.endswith(("_bnds", "_bounds"))
    ]
    if scene := options.labels_of:
        return [each for each in images if {scene.height, scene.width} <= set(each.shape)]
    return [each for each in images if each.long_axes > 2] or images


def find_axes(file: InputFile, variable: Variable, options: ArrayOptions) -> Axes:
    shape, what = variable.shape, f"{file.url}: the array {variable}"
    roles = [_role(name) for name in variable.dimensions] or [""] * len(shape)
    kept = list(range(len(shape)))
    for place in range(len(shape)):
        if len(kept) > 3 and shape[place] == 1 and roles[place] not in ("h", "w"):
            kept.remove(place)
    if len(kept) not in (2, 3) or not all(shape):
        raise InputError(f"{what} is no raster: expected height, width and perhaps bands.")
    named = _order_by_names([roles[place] for place in kept])
    order = named or _unnamed_order([shape[place] for place in kept], options)
    if len(kept) == 3 and options.axes not in (None, order) and not options.labels_of:
        warn(f"{what} names its axes ({', '.join(variable.dimensions)}), so --axes is not used.")
    return Axes(tuple(kept[order.index(role)] for role in "hwc" if role in order), len(shape))


def _role(dimension: str) -> str:
    words = [word.lower() for word in _WORD.findall(dimension.rpartition("/")[2])]
    return next((_ROLES[word] for word in ["".join(words), *words] if word in _ROLES), "")


def _order_by_names(roles: list[str]) -> str | None:
    if roles.count("h") == roles.count("w") == 1:
        return "".join(role if role in ("h", "w") else "c" for role in roles)
    if len(roles) == 3 and roles.count("c") == 1:
        others = iter("hw")
        return "".join("c" if role == "c" else next(others) for role in roles)
    return None


def _unnamed_order(shape: list[int], options: ArrayOptions) -> str:
    if len(shape) == 2:
        return "hw"
    if scene := options.labels_of:
        fits = {"hwc": tuple(shape[:2]) == scene[:2], "chw": tuple(shape[1:]) == scene[:2]}
        return max((options.axes or "hwc", "hwc", "chw"), key=fits.__getitem__)
    if not options.axes and shape[0] <= 16 < min(shape[1:]):
        warn(
            f"An array of {' x '.join(map(str, shape))} is read as height x width x bands. "
            "If its bands come first, pass --axes chw."
        )
    return options.axes or "hwc"


def text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
