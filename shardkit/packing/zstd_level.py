"""How hard zstd should try on a block.

On JPEG and the like, the default level takes several times as long as the fastest ones, and all
that either of them finds is the tar headers.
"""

from shardkit.format import frames
from shardkit.format.tar import RECORD

_FAST_LEVEL = -1
_DEFAULT_LEVEL = 3
_PROBES = 64
_LEAST_GAIN = 0.02
_PADDING = bytes(8)


def level_for(tar: bytes, asked: int | None) -> int | None:
    """Return the level that was asked for, unless it is a low one and the content is dense."""
    records = len(tar) // RECORD
    if asked is None or asked > _DEFAULT_LEVEL or records < 4 * _PROBES:
        return asked
    starts = (number * records // _PROBES * RECORD for number in range(_PROBES))
    probes = [tar[start : start + RECORD] for start in starts]
    content = b"".join(probe for probe in probes if not probe.endswith(_PADDING))
    if len(content) < _PROBES * RECORD // 2:
        return asked
    dense = len(frames.compress(content, 1)[0]) > (1 - _LEAST_GAIN) * len(content)
    return _FAST_LEVEL if dense else asked
