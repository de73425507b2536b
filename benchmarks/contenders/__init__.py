"""How each library writes and reads the same samples. Every module here offers:

write(samples, folder, **options)             samples are (payload, class number)
epochs(url, batch_size)                       shuffled epochs in this process, as lists of payloads
loader(url, collate, batch_size, workers)     batches of `collate(payloads)`, made in workers
dataset(url)                                  samples by position, where the library can
"""

import random
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from benchmarks.frame import RELEASE, Bench, Call
from benchmarks.samples import Samples


@dataclass(frozen=True)
class Contender:
    name: str
    module: str
    environment: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """For `write`."""

    def variant(self, label: str, **options: Any) -> Self:
        return replace(self, name=f"{self.name}, {label}" if label else self.name, options=options)

    def call(self, task: str | Callable[..., Any], *args: Any) -> Call:
        """Return `task(module, *args)`, where a plain name means a function in `tasks`."""
        module = f"{__name__}.{self.module}"
        task = f"{__name__}.tasks:{task}" if isinstance(task, str) and ":" not in task else task
        return Call(task, module, *args).importing(module).inside(self.environment)

    def writer(self) -> str:
        """Name what writes this contender's data, so that no run reads that of another version."""
        if not self.module.endswith("shardkit"):
            return self.module
        return RELEASE if self.environment else f"shardkit-{_format_digest()}"

    def dataset(self, bench: Bench, samples: Samples) -> Path:
        """Return `samples` in this library's format, read back and checked once."""

        def make(folder: Path) -> None:
            bench.call(self.call("write", samples, self.options, folder))
            bench.call(self.call("read", samples, folder, True))

        options = (f"{name}={value}" for name, value in self.options.items())
        name = "-".join([samples.name, self.writer(), *options])
        return bench.cached(name, make)


SHARDKIT = Contender("shardkit", "shardkit")
FIRST_RELEASE = Contender(RELEASE, "shardkit", environment="release")
DATASETS = Contender("HF datasets", "datasets", environment="datasets")
BUFFERED_DATASETS = Contender("HF datasets, iterable", "datasets_buffered", environment="datasets")
WEBDATASET = Contender("webdataset", "webdataset")
LITDATA = Contender("LitData", "litdata", environment="litdata")
MOSAIC = Contender("MosaicML", "mosaic", environment="mosaic")
STREAMING = [SHARDKIT, WEBDATASET, LITDATA, MOSAIC]
"""Those that can read from S3."""
PLAIN_SHARDKIT = SHARDKIT.variant("plain tar", compression="none")


def wanted(bench: Bench, contenders: list[Contender]) -> list[Contender]:
    return [contender for contender in contenders if bench.wants(contender.name)]


@cache
def _format_digest() -> str:
    """Return a name that changes whenever today's writer stores the same samples differently."""
    import shardkit

    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        with shardkit.Writer(folder) as writer:
            for number in range(2000):
                payload = rng.randbytes(100_000) if number < 30 else b"word " * rng.randrange(200)
                writer.write({"__key__": number, "bin": payload, "cls": number})
        return shardkit.Dataset(folder).manifest["checksum"][:8]
