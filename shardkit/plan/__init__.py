"""The order of an epoch, as pure arithmetic: no I/O, no torch and no table of batches.

`sequence` lays the samples out in a line and shuffles it window by window. `batches` cuts a line
into lanes and batches. `cursor` tracks how much of the line has been read, through any changes of
layout. Saved checkpoints rely on every detail, so a change here needs a new `ORDER_VERSION`.
"""

ORDER_VERSION = 1
