"""The order of an epoch, as pure arithmetic: no I/O, no torch and no table of batches.

It counts *units*, which are samples or whatever else a view is made of. `sequence` lays them out in
a line and shuffles it window by window. `batches` cuts a line into lanes and batches. `cursor`
tracks how much of the line has been read, through any changes of layout, and `checkpoint` saves
that. `mix` and `buckets` draw from several lines at once, by `interleave` and `passes`. Saved
checkpoints rely on every detail, so a change here needs a new `ORDER_VERSION`.
"""

ORDER_VERSION = 1
