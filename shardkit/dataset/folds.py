"""Cross-validation: which fold validates each sample of a view."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.fold_balance import Numbers, deal
from shardkit.dataset.tags import CodedTag, coded, read_tag
from shardkit.dataset.view import View
from shardkit.dataset.windows.overlap import near_validation
from shardkit.dataset.windows.windows import SceneWindows
from shardkit.errors import InputError, UsageError, warn
from shardkit.units import listed, plural, whole_number

_UNEVEN_RATIO = 2


@dataclass(frozen=True, slots=True, eq=False)
class Split:
    view: View
    """In the order of the shards, which is the cheapest to read."""
    fold_of: Numbers
    folds: int
    left_out: NDArray[np.bool_] | None = None
    """By fold and window, whether it would train on a pixel that the fold validates on."""

    def sides(self, fold: int) -> tuple[View, View]:
        """Return what a fold trains on, and what it validates on."""
        validates = self.fold_of == fold
        barred = validates if self.left_out is None else validates | self.left_out[fold]
        return self._side(~barred), self._side(validates)

    def _side(self, mask: NDArray[np.bool_]) -> View:
        return View.without_removed(self.view.units, self.view.positions(mask))


def split(view: View, k: int, group_by: str | None, stratify_by: str | None, seed: int) -> Split:
    k, seed = whole_number(k, "k", least=2), whole_number(seed, "seed")
    for option, name in (("group_by", group_by), ("stratify_by", stratify_by)):
        if not isinstance(name, str | None):
            raise UsageError(
                f"{option} is {name!r:.60}, expected the name of a tag. For groups of your own, "
                "pass a splitter's indices to `subset`."
            )
    view = _before_removals(view)
    groups = _samples_as_groups(view, k) if group_by is None else _tagged_groups(view, group_by, k)
    classes = np.zeros(len(view), np.int64)
    if stratify_by is not None:
        by_class = coded(read_tag(view, stratify_by))
        _warn_of_rare_classes(by_class, groups, stratify_by, k)
        classes = by_class.codes
    fold_of = deal(groups, classes, k, seed)[groups]
    sizes = np.bincount(fold_of, minlength=k)
    if group_by is not None and sizes.max() > _UNEVEN_RATIO * sizes.min():
        warn(
            f"The folds validate on {sizes.min():,} to {sizes.max():,} samples, since the groups "
            f"of {group_by!r} are so uneven. Use fewer folds, or smaller groups."
        )
    if not isinstance(view.units, SceneWindows) or group_by == "scene":
        return Split(view, fold_of, k)
    positions = view.positions(np.arange(len(view)))
    near = near_validation(*view.units.pixels_read(positions), fold_of, k)
    if group_by == "tile":
        _warn_of_heavy_loss(near.sum(axis=1), len(view) - sizes)
        return Split(view, fold_of, k, near)
    if near.any():
        warn(
            "These folds train on windows that share pixels with those that they validate on, so "
            "their scores will be too high. group_by='tile' keeps the two apart."
        )
    return Split(view, fold_of, k)


def _warn_of_heavy_loss(lost: Numbers, training: Numbers) -> None:
    if 2 * lost[worst := int(np.argmax(lost / training))] > training[worst]:
        warn(
            f"Fold {worst} leaves out {lost[worst]:,} of its {training[worst]:,} training windows, "
            "since they share pixels with its validation windows. Use smaller windows, or pack "
            "with a larger --tile."
        )


def _before_removals(view: View) -> View:
    """Return the view in stored order and with its removed samples, so that no other moves."""
    if (former := view.before_removals()) is None:
        former = view
        warn(
            f"Samples were removed from {view.url}, and a subset does not tell which were its "
            "own, so these folds may differ from earlier ones. Those of the whole dataset do not."
        )
    return former if former.chosen is None else View(view.units, np.sort(former.chosen))


def _samples_as_groups(view: View, k: int) -> Numbers:
    """A sample that the view holds several times must not be on both sides."""
    groups = np.arange(len(view))
    if view.selection is not None:
        groups = np.cumsum(np.diff(view.selection, prepend=-1) > 0) - 1
    if (count := int(groups.max(initial=-1)) + 1) < k:
        raise InputError(f"{k:,} folds need {k:,} samples or more, and there are {count:,}.")
    return groups


def _tagged_groups(view: View, tag: str, k: int) -> Numbers:
    codes, values = coded(read_tag(view, tag))
    if len(values) < k:
        others = [name for name in view.units.tag_names if name != tag]
        raise InputError(
            f"{k:,} folds need {k:,} groups or more, and the tag {tag!r} has "
            f"{plural(len(values), 'value')}: {listed(values) or 'none'}. Use fewer folds"
            + (f", or group by another tag: {listed(others)}." if others else ".")
        )
    if values[0] is None:
        warn(
            f"The tag {tag!r} is missing from {plural(int((codes == 0).sum()), 'sample')}. They "
            "count as one group, since any of them may belong together."
        )
    return codes


def _warn_of_rare_classes(classes: CodedTag, groups: Numbers, tag: str, k: int) -> None:
    count = len(classes.values)
    pairs = np.sort(groups * count + classes.codes)
    spread = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] % count)
    if rare := [classes.values[code] for code in np.flatnonzero(spread < k).tolist()]:
        warn(
            f"{plural(len(rare), 'value')} of {tag!r} cannot be validated in every fold, for "
            f"lack of {k:,} samples in different groups: {listed(rare)}."
        )
