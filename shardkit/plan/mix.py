"""An epoch of a mix: exact quotas first, then each source's next samples, dealt to the lanes.

A source's passes carry on across epochs. So a cursor has every change of weights or layout since
the first epoch, and what is unread is worked out from those.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Self

import numpy as np

from shardkit.plan.batches import Batches, BatchLayout
from shardkit.plan.cursor import Cursor, Plan, Stretch
from shardkit.plan.interleave import PHASES, counts_before, kinds_of
from shardkit.plan.passes import Deal, Piece, UnreadSamples
from shardkit.plan.sequence import FAR_EPOCHS, Numbers, ShuffleConfig
from shardkit.shuffling import random_bits

MOST_SAMPLES = 2**62
_EPOCHS_AT_ONCE = 16


@dataclass(frozen=True, slots=True)
class Shares:
    """The samples of an epoch, and whole-number weights in the order of the sources' names."""

    samples: int
    names: tuple[str | int, ...]
    """A negative number stands for a source that has been left out since."""
    weights: tuple[int, ...]

    def quotas(self, samples: int, *seed: int) -> Numbers:
        total, draw = sum(self.weights), random_bits(*seed, "quotas")
        ends = accumulate(self.weights, initial=0)
        return np.diff([((samples * end << 64) + draw * total) // (total << 64) for end in ends])


@dataclass(frozen=True, slots=True)
class MixStretch(Stretch):
    """If the next stretch lies in a later epoch, this one has read all up to that."""

    epoch: int
    shares: Shares

    def has_settings_of(self, other: "MixStretch") -> bool:
        return (self.layout, self.shares) == (other.layout, other.shares)


@dataclass(frozen=True, slots=True)
class MixCursor(Cursor):
    stretches: tuple[MixStretch, ...] = ()
    earlier: tuple[MixStretch, ...] = ()
    """The stretches of earlier epochs, without those that changed nothing."""

    def start_of(self, epoch: int) -> Self:
        kept = [each for each in (*self.earlier, *self.stretches) if each.epoch < epoch]
        if len(kept) > 1 and kept[-1].epoch > kept[-2].epoch and kept[-1].has_settings_of(kept[-2]):
            kept.pop()
        # A source's passes go on across epochs, so its removed samples count for good.
        return replace(self, epoch=epoch, stretches=(), earlier=tuple(kept))

    def far_epoch(self, repetition: int) -> int:
        """They follow each other, so that the sources' passes carry on across them."""
        return (self.epoch + 1) * FAR_EPOCHS + self.epoch + repetition

    def continued_with(self, shares: Shares, layout: BatchLayout, ranks: int) -> Self:
        new = MixStretch(layout, 0, self.epoch, shares)
        read = tuple(stretch for stretch in self.stretches if stretch.done)
        if not (read and read[-1].has_settings_of(new) and read[-1].done % ranks == 0):
            read += (new,)
        # Epochs that were skipped from the start count as read with the first settings.
        earlier = self.earlier or (replace(read[0], epoch=0, done=0),) * (self.epoch > 0)
        return replace(self, stretches=read, earlier=earlier)


class _Dealing:
    """How one stretch shares its quotas among the lanes, and spreads them within each."""

    def __init__(self, seed: int, stretch: MixStretch, quotas: Numbers) -> None:
        self.stretch = stretch
        self.batches = Batches(int(quotas.sum()), stretch.layout)
        self.lane_starts = self.batches.lane_starts()[:-1]
        phase, lanes = random_bits(seed, stretch.epoch, "phase") % PHASES, stretch.layout.lanes
        self.counts = np.diff(counts_before(quotas, self.lane_starts, phase), axis=0)
        """By lane, and then by source."""
        self.phases = phase + np.arange(lanes) * PHASES // lanes

    def taken(self) -> Numbers:
        return counts_before(self.counts, self.batches.taken(self.stretch.done), self.phases)

    def deal(self, source: int, unread: UnreadSamples, shuffle_bytes: int) -> Deal:
        weights = self.stretch.shares.weights
        window_bytes = max(1, shuffle_bytes * weights[source] // sum(weights))
        return Deal(unread, self.counts[:, source], window_bytes)


class MixPlan:
    """From a cursor to the source of each slot of a lane, and to that source's samples."""

    def __init__(self, sizes: Mapping[str, int], shuffle: ShuffleConfig, cursor: MixCursor) -> None:
        self.cursor, self.done = cursor, cursor.stretches[-1].done
        self._sizes, self._shuffle = sizes, shuffle
        self.is_possible = True
        *_, samples = self._samples_left(cursor.stretches)
        for epoch in {stretch.epoch for stretch in cursor.earlier}:
            list(self._samples_left([each for each in cursor.earlier if each.epoch == epoch]))
        last = cursor.stretches[-1]
        self._slots = Plan(samples, Cursor(cursor.epoch, (Stretch(last.layout, last.done),)))
        self.batches = self._slots.batches

    def spans(self, batches: range) -> Iterator[tuple[int, range]]:
        """Yield the slots of consecutive batches of one lane. Padding may be another lane's."""
        starts = self._slots.first_lane_starts
        for part in self._slots.ranges(batches):
            lane = int(np.searchsorted(starts, part.start, side="right")) - 1
            yield lane, range(part.start - starts[lane], part.stop - starts[lane])

    def sources(self, lane: int, slots: range) -> Numbers:
        dealing, _ = self._replayed
        return kinds_of(dealing.counts[lane], slots, int(dealing.phases[lane]))

    def pieces(self, lane: int, slot: int) -> list[Iterator[Piece]]:
        """Return each source's samples from a slot of a lane on."""
        dealing, unread = self._replayed
        skipped = counts_before(dealing.counts[lane], slot, dealing.phases[lane])[0].tolist()
        return [
            dealing.deal(source, unread[name], self._shuffle.shuffle_bytes).pieces(lane, count)
            for source, (name, count) in enumerate(zip(self._sizes, skipped, strict=True))
        ]

    def _samples_left(self, stretches: Sequence[MixStretch]) -> Iterator[int]:
        """Yield what each stretch of one epoch had still to go."""
        read = 0
        for stretch in stretches:
            batches = Batches(max(0, stretch.shares.samples - read), stretch.layout)
            self.is_possible &= stretch.done <= batches.count
            read += int(batches.taken(stretch.done).sum())
            yield batches.samples

    @cached_property
    def _replayed(self) -> tuple[_Dealing, dict[str, UnreadSamples]]:
        """The last stretch's dealing, and what was unread when it began."""
        unread = {name: UnreadSamples(size) for name, size in self._sizes.items()}
        seed, history = self._shuffle.seed, [*self.cursor.earlier, *self.cursor.stretches]
        quotas, read, before = np.empty(0, np.int64), 0, None
        for stretch, following in zip(history, [*history[1:], None], strict=True):
            shares = stretch.shares
            # Another layout alone keeps the epoch's quotas.
            if shares != before:
                epoch = stretch.epoch % FAR_EPOCHS
                quotas = shares.quotas(max(0, shares.samples - read), seed, epoch)
            dealing = _Dealing(seed, stretch, quotas)
            if following is None:
                break
            named = [(n, name) for n, name in enumerate(shares.names) if isinstance(name, str)]
            if following.epoch == stretch.epoch:
                taken = dealing.taken()
                for n, name in named:
                    if taken[:, n].any():
                        deal = dealing.deal(n, unread[name], self._shuffle.shuffle_bytes)
                        unread[name] = deal.rest(taken[:, n])
                quotas, read, before = quotas - taken.sum(axis=0), read + int(taken.sum()), shares
                continue
            # The far-off epochs of an endless pass differ in their orders, not in their places.
            between = range(stretch.epoch + 1, following.epoch % FAR_EPOCHS)
            used = dealing.counts.sum(axis=0) + _whole_epochs(
                seed, replace(stretch, done=0), between
            )
            unread |= {name: unread[name].after(int(used[n])) for n, name in named}
            read, before = 0, None
        return dealing, unread


@lru_cache(maxsize=256)
def _whole_epochs(seed: int, stretch: MixStretch, epochs: range) -> Numbers:
    """Add up what each source gives. By halves, so that the next epoch finds most of it cached."""
    if len(epochs) > _EPOCHS_AT_ONCE:
        half = 1 << (len(epochs) - 1).bit_length() - 1
        return _whole_epochs(seed, stretch, epochs[:half]) + _whole_epochs(
            seed, stretch, epochs[half:]
        )
    shares = stretch.shares
    total = np.zeros(len(shares.weights), np.int64)
    for epoch in epochs:
        quotas = shares.quotas(shares.samples, seed, epoch)
        if stretch.layout.drop_last:
            quotas = _Dealing(seed, replace(stretch, epoch=epoch), quotas).counts.sum(axis=0)
        total += quotas
    return total
