"""Imported by the fork server, so that each process starts with its slow steps done."""

import gc
import tempfile
import warnings
from pathlib import Path

import shardkit
from shardkit.storage.s3.client import S3Client
from shardkit.storage.s3.settings import S3Settings
from tools.loopback import HOST
from tools.rivals.writers import Writer

S3Client(S3Settings(f"http://{HOST}:1", region="us-east-1", key="none", secret="none"), timeout=1)
with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
    warnings.simplefilter("ignore")
    writer = Writer("warm", "upload", 1, Path(folder))
    writer.prepare()
    writer.run(f"{folder}/copy")
    list(shardkit.Stream(shardkit.Dataset(f"{folder}/copy")))
gc.freeze()
