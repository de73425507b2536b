"""Fingerprints of Python values and functions, by which a later run knows the same work."""
