"""Whether scenes mean the same by their bands, among themselves and as the dataset of --like."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardkit.errors import InputError, warn
from shardkit.format.manifest import Manifest
from shardkit.format.tiles import scene_facts
from shardkit.sources.inputs import first_few

Facts = Mapping[str, Any]
"""What the manifest says of one scene."""

# A scene that does not state these may still agree with the others.
_NAMES = ("band_names", "wavelengths", "label_names")
_UNITS = ("scale", "offset", "reflectance_scale_factor", "unsigned", "units")
_NEUTRAL = {"scale": 1, "offset": 0}
_WAVELENGTH_TOLERANCE = 0.005


def warn_of_differences(scenes: Sequence[Facts]) -> None:
    if differing := [name for name in ("bands", "dtype") if _difference(scenes, name)]:
        found = dict.fromkeys(f"{each['bands']} of {each['dtype']}" for each in scenes)
        warn(
            f"The scenes differ in their {' and '.join(differing)} ({first_few(found)}), so their "
            "samples cannot be stacked into one batch as they are."
        )
    elif _difference(scenes, "dropped_bands"):
        warn("The scenes differ in --drop-bands, so their bands do not line up.")
    else:
        for difference in filter(None, (_difference(scenes, name) for name in _NAMES + _UNITS)):
            warn(
                f"The scenes differ in {difference}. Their values are packed as they are, and "
                "the manifest's `source.scenes` describes each scene."
            )
    if _difference(scenes, "patch"):
        warn("The scenes differ in --patch, so their samples cannot be stacked into one batch.")


def model_scene(like: Manifest) -> Facts:
    """Return the scene of --like that the input must agree with."""
    scenes = scene_facts(like.source)
    if not scenes:
        raise InputError("--like names a dataset that holds no rasters, and this input does.")
    if difference := _difference(scenes, "bands") or _difference(scenes, "dropped_bands"):
        raise InputError(f"The scenes of --like differ in {difference}. Leave out --like.")
    agreed = {name: value for name, value in scenes[0].items() if not _difference(scenes, name)}
    return {**agreed, "name": "the dataset of --like"}


def check_like(scenes: Sequence[Facts], model: Facts) -> None:
    """Refuse other bands than those of --like, and warn of other units."""
    for name in ("bands", "dropped_bands", *_NAMES):
        if difference := _difference([model, *scenes], name):
            raise InputError(
                f"The input differs from --like in {difference}. Give it the same bands, or pack "
                "it without --like."
            )
    for name in ("dtype", *_UNITS):
        if difference := _difference([model, *scenes], name):
            warn(f"The input differs from --like in {difference}. Its values are not converted.")


def _difference(scenes: Sequence[Facts], name: str) -> str:
    """Name the first two scenes that disagree on a fact, if any do."""
    stating = [each for each in scenes if name not in _NAMES or each.get(name) is not None]
    for other in stating[1:]:
        if not _agree(name, stating[0].get(name), other.get(name)):
            pair = (f"{each.get(name)!s:.60} in {each['name']}" for each in (stating[0], other))
            return f"`{name}`: {', but '.join(pair)}"
    return ""


def _agree(name: str, left: Any, right: Any) -> bool:
    if name == "wavelengths" and np.shape(left) == np.shape(right):
        both = np.array([left, right])
        if both.dtype.kind in "if":  # Each calibration of a sensor moves them a little.
            return bool(np.allclose(both[0], both[1], rtol=_WAVELENGTH_TOLERANCE, atol=0))
    if name in _NEUTRAL and (left is None or right is None):
        return all(each in (None, _NEUTRAL[name]) for each in np.ravel([left or right]).tolist())
    return bool(left == right)
