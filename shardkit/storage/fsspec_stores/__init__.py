"""Stores that fsspec opens.

`generic.py` serves any file system. The others take a file system's settings and credentials, and
send the requests for which its own methods are too slow, unsafe, or retried in their own way.
"""
