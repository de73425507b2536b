"""Loading a checkpoint after its dataset has been joined to, removed from or purged.

An epoch goes on over the samples that it began with, so that it keeps its order and its steps.
Those that have been removed since are left out as they come up.
"""

from collections.abc import Mapping
from typing import Any

from shardkit.dataset.earlier_views import find_earlier
from shardkit.dataset.view import View
from shardkit.errors import CheckpointError, warn
from shardkit.format.revisions import APPEND, INDEX, PURGE
from shardkit.plan.cursor import EarlierViews

ONLY_VIEW = ""
"""The name of the view of an order that is no mix."""
TAG_MARK = "+"
"""In a checkpoint's fingerprint, it comes before the stamp of the joins that set a bucket's tag."""


def earlier_views(views: Mapping[str, View], state: Any) -> EarlierViews:
    """Say how each view was when `state` was saved. The order itself reports a malformed state."""
    saved: list[tuple[Any, ...]]
    match state:
        case {"sources": list(sources)}:
            saved = [(*each, None) for each in sources if type(each) is list and len(each) == 2]
        case {"fingerprint": str(fingerprint), "samples": int(samples)}:
            saved = [(ONLY_VIEW, fingerprint.partition(TAG_MARK)[0], samples)]
        case _:
            return ()
    known = (each for each in saved if type(each[0]) is str and each[0] in views)
    found = ((name, find_earlier(views[name], *rest)) for name, *rest in known)
    return tuple((name, *earlier) for name, earlier in found if earlier)


def excuse_revisions(view: View, fingerprint: str, shards: int, inside_epoch: bool) -> bool:
    """Whether a checkpoint may be loaded though its fingerprint is not the view's.

    Raises where a revision is the reason that it may not.
    """
    revisions = view.catalog.whole.revisions
    if view.is_stored and view.chosen is None:
        before = [n for n, revision in enumerate(revisions) if revision.fingerprint == fingerprint]
        since = {revision.kind for revision in revisions[before[-1] :]} if before else set()
        # Appends from before the first revision are not listed.
        if revisions and fingerprint == view.catalog.manifest.fingerprint(shards, removals=0):
            since |= {APPEND} if shards < view.shard_count else set()
        if since and inside_epoch:
            change = "Samples were purged from" if PURGE in since else "Shards were appended to"
            raise _inside_epoch(f"{change} {view.url} after this checkpoint")
        return bool(since)
    if all(revision.kind in (INDEX, APPEND) for revision in revisions):
        return False
    if inside_epoch:
        raise _inside_epoch(
            f"This view of {view.url} has other samples, perhaps through a join, a removal or a "
            "purge, than it had in this checkpoint"
        )
    warn(
        f"This view of {view.url} differs from the checkpoint's, perhaps since the dataset has "
        "changed. The checkpoint lies between epochs, so the next one starts with this view."
    )
    return True


def check_tag(view: View, tag: str, stamp: str) -> None:
    if view.catalog.whole.layers_stamp(tag) != stamp:
        raise _inside_epoch(
            f"The tag {tag!r} of {view.url}, which decides the buckets, was joined anew after this "
            "checkpoint"
        )


def _inside_epoch(problem: str) -> CheckpointError:
    return CheckpointError(
        f"{problem}, which lies inside an epoch. Resume from one saved between epochs, or start "
        "an epoch with `set_epoch`."
    )
