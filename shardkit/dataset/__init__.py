"""A dataset or a view of it: its samples, keys, tags and folds."""
