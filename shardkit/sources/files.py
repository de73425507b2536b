"""`files`: the files that share a stem form a sample."""

from shardkit.errors import UsageError
from shardkit.sources.file_samples import FileSamples, StemSplitter, split_repeats
from shardkit.sources.inputs import Inputs
from shardkit.sources.labels.labeller import Labeller
from shardkit.sources.labels.paths import LABEL_SUFFIXES, LabelPaths, may_hold_labels
from shardkit.sources.options import PackOptions
from shardkit.sources.parallel_folders import warn_of_separate_masks
from shardkit.sources.protocols import Request, Source
from shardkit.sources.unopened import warn_of_unopened


def recognise(inputs: Inputs, options: PackOptions) -> str:
    return "the files that share a stem form a sample"


def open_source(request: Request) -> Source:
    inputs, options = request.inputs, request.options
    paths = LabelPaths.find(request)
    if paths.masks:
        raise UsageError(
            "--labels names masks, which are for images, but this input is packed as files. "
            "Pass --from images, or name a CSV, TSV, JSONL or Parquet file."
        )
    splitter = StemSplitter(inputs, options)
    samples = FileSamples(splitter)
    lone_files: list[str] = []
    for stem, group in splitter.groups(without=paths.among_inputs):
        if group[0][1] in LABEL_SUFFIXES:
            names = [inputs.name(number) for number, _ in group]
            lone_files += names if all(map(may_hold_labels, names)) else ()
        while group:
            sample, group = split_repeats(group)
            samples.add(stem, sample, again=bool(group))
    samples.warn()
    labeller = Labeller(request, paths, samples, lone_files)
    if options.from_ == "auto" and not labeller.records:
        warn_of_unopened(samples, [name for name in lone_files if name not in labeller.metadata])
        warn_of_separate_masks(samples)
    return labeller.source("files")
