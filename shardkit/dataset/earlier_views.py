"""Finding the view that a checkpoint was saved with, when samples have been removed since.

A checkpoint has only that view's fingerprint. It confirms a guess, so no wrong one is ever taken.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, combinations, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.positions import Positions
from shardkit.dataset.tags import coded, read_tag
from shardkit.dataset.view import View
from shardkit.format.revisions import removed_by

# A few seconds of hashing, in which a guess costs as much as a few thousand positions more.
_MOST_HASHED_POSITIONS, _POSITIONS_A_GUESS = 2**28, 4096


class EarlierView(NamedTuple):
    removals: int
    """How many the dataset had had."""
    returned: tuple[int, ...] = ()
    """The positions that later ones took from a view which does not know that itself."""

    def of(self, view: View) -> View:
        """Return `view` as it was. Its removed samples count, and are never delivered."""
        if view.chosen is None:
            return View(view.units, removals=self.removals)
        if view.former is not None:
            gone = _positions(view.catalog.manifest.removals[: self.removals])
            return View(view.units, view.former[~np.isin(view.former, gone)])
        places = view.chosen.searchsorted(self.returned)
        return View(view.units, np.insert(view.chosen, places, self.returned))


def find_earlier(view: View, fingerprint: str, samples: int | None) -> EarlierView | None:
    """`samples` is the length that it had, where the checkpoint says so."""
    if not view.is_stored or fingerprint == view.fingerprint():
        return None
    removals = range(len(view.catalog.manifest.removals))[::-1]
    guesses: Iterator[EarlierView]
    if view.before_removals() is not None:
        guesses = map(EarlierView, removals)
    elif view.chosen is not None and (np.diff(view.chosen) > 0).all():
        most = _MOST_HASHED_POSITIONS // (len(view) + _POSITIONS_A_GUESS)
        lost = None if samples is None else samples - len(view)
        guesses = chain(
            _by_tags(view, removals, lost), islice(_blindly(view, removals, lost), most)
        )
    else:
        return None
    for guess in guesses:
        earlier = guess.of(view)
        if samples in (None, len(earlier)) and earlier.fingerprint() == fingerprint:
            return guess
    return None


def _by_tags(view: View, removals: range, lost: int | None) -> Iterator[EarlierView]:
    """Guess that it had them all, or those whose tag is like that of its other samples."""
    tag_of = cache(partial(_is_like_the_view, view))
    for count in removals:
        since = _positions(view.catalog.manifest.removals[count:])
        like = (since[mask[since]] for name in view.units.tag_names for mask in tag_of(name))
        for returned in chain([since], like):
            if lost in (None, len(returned)) and len(returned):
                yield EarlierView(count, tuple(returned.tolist()))


def _is_like_the_view(view: View, tag: str) -> list[NDArray[np.bool_]]:
    """Say of every stored sample whether its value is among the view's, and within their range."""
    codes = coded(read_tag(View(view.units, removals=0), tag)).codes
    own = codes[view.chosen]
    return [np.isin(codes, own), (own.min() <= codes) & (codes <= own.max())]


def _blindly(view: View, removals: range, lost: int | None) -> Iterator[EarlierView]:
    """Try each choice of the latest removals' samples."""
    for count in removals:
        since = _positions(view.catalog.manifest.removals[count:]).tolist()
        for size in range(1, len(since) + 1):
            if lost in (None, size):
                yield from (EarlierView(count, each) for each in combinations(since, size))


def _positions(removals: Iterable[Sequence[int]]) -> Positions:
    return np.array(removed_by(removals), np.int64)
