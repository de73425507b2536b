"""Which windows share a pixel with the windows that a fold validates on."""

from itertools import product

import numpy as np

from shardkit.dataset.windows.geometry import Boxes, Mask, MaskSums, Numbers, covered_by, groups

# A scene is gone through in squares, since a mask of all its pixels might not fit in memory.
_LEAST_SQUARE = 256


def near_validation(scenes: Numbers, boxes: Boxes, fold_of: Numbers, folds: int) -> Mask:
    """Return, by fold and window, whether it is another fold's and overlaps one of that fold's."""
    near = np.zeros((folds, len(scenes)), bool)
    side = max(
        _LEAST_SQUARE, int((boxes.bottom - boxes.top).max()), int((boxes.right - boxes.left).max())
    )
    keys = scenes, boxes.top // side, boxes.left // side
    squares = {tuple(key.item(own[0]) for key in keys): own for own in groups(*keys)}
    for (scene, row, column), own in squares.items():
        around = product([scene], range(row - 1, row + 2), range(column - 1, column + 2))
        others = np.concatenate([squares[key] for key in around if key in squares])
        top, left, bottom, right = bounds = boxes.take(own).bounds()
        own_boxes, other_boxes = (boxes.take(each).within(*bounds) for each in (own, others))
        for fold in np.unique(fold_of[others]).tolist():
            validated = covered_by(
                other_boxes.take(fold_of[others] == fold), bottom - top, right - left
            )
            near[fold, own] = MaskSums(validated).touched_by(own_boxes) & (fold_of[own] != fold)
    return near
