"""From an archive's members to samples, by WebDataset's rule for names."""

import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import combinations

import numpy as np
from xxhash import xxh3_64_intdigest

from shardkit.format.index import FileNames
from shardkit.format.names import is_field
from shardkit.format.samples import Record, check_sample_size
from shardkit.sources.inputs import first_few
from shardkit.sources.protocols import Log, found_or_problem
from shardkit.sources.tars.archive import Archive
from shardkit.units import plural

_KEY_AND_SUFFIX = re.compile(r"(?!__[^/]*__(?:/|\Z))((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)
_HERE = re.compile(r"\A(?:\./)+")
_NUMBERED = re.compile(r"(?:\A|\.)\d[\d_ -]*\.")
_NAMES_TO_LOOK_AT = 1000

Members = dict[str, int]
"""The number of each field's member."""


def archive_records(archive: Archive, log: Log) -> Iterator[Record]:
    if archive.joined > 1:
        log.warn(
            f"{archive.url} holds {archive.joined} archives, one after the other. All were read, "
            "where WebDataset would stop after the first."
        )
    numbers, hashes = _usable(archive, log)
    _warn_of_dotted_names(archive, numbers, log)
    seen = reported = 0
    for key, runs in _runs_by_key(archive, numbers, hashes):
        samples = ((archive, key, members) for members in _samples(archive, key, runs, log))
        yield from log.without_bad(found_or_problem(_record, each) for each in samples)
        seen += sum(map(len, runs))
        done = archive.stored_bytes * seen // len(numbers)
        log.advance(done - reported)
        reported = done


def _split(name: str) -> tuple[str, str] | None:
    """Return the key and the suffix as it is spelled, or None for a name that has no field."""
    match = _KEY_AND_SUFFIX.fullmatch(_HERE.sub("", name) if name.startswith("./") else name)
    return (match[1], match[2]) if match and is_field(match[2].lower()) else None


def _usable(archive: Archive, log: Log) -> tuple["array[int]", "array[int]"]:
    """Return the members that are fields and their keys' hashes, and warn of the others."""
    numbers, hashes, others = array("Q"), array("Q"), array("Q")
    for number in range(len(archive)):
        if (split := _split(archive.name(number))) and not archive.is_device(number):
            numbers.append(number)
            hashes.append(xxh3_64_intdigest(split[0].encode(errors="surrogateescape")))
        else:
            others.append(number)
    if others:
        log.warn(
            f"Left out of {archive.url}, as no file that is named like key.field: "
            f"{plural(len(others), 'member')} ({first_few(map(archive.name, others))})."
        )
    elif not numbers:
        log.warn(f"{archive.url} holds no file.")
    return numbers, hashes


def _warn_of_dotted_names(archive: Archive, numbers: "array[int]", log: Log) -> None:
    """Warn where a dot seems to be part of a name: a field holds a number, or never repeats."""
    names = filter(None, (_split(archive.name(number)) for number in numbers[:_NAMES_TO_LOOK_AT]))
    dotted = [(key, suffix) for key, suffix in names if "." in suffix]
    odd = [(key, suffix) for key, suffix in dotted if _NUMBERED.search(suffix)]
    keys, suffixes = {key for key, _ in dotted}, {suffix for _, suffix in dotted}
    if not odd and len(keys) > 1 and len(suffixes) > 0.8 * len(dotted):
        odd = dotted
    if odd:
        key, suffix = odd[0]
        log.warn(
            f"{archive.url}: {key}.{suffix} is the field `{suffix}` of the sample {key!r}, since "
            "WebDataset ends a key at the first dot. If each such file is a sample of its own, "
            "extract the archive and pack its folder."
        )


def _runs_by_key(
    archive: Archive, numbers: "array[int]", hashes: "array[int]"
) -> Iterator[tuple[str, list[Members]]]:
    """Yield each key, in the archive's order, with the samples that WebDataset would see."""
    _, firsts, which = np.unique(np.array(hashes), return_index=True, return_inverse=True)
    places = np.argsort(firsts[which], kind="stable")
    start = 0
    for count in np.bincount(which)[np.argsort(firsts)]:
        runs: dict[str, list[Members]] = {}  # Two keys may share a hash.
        previous = ("", -1)
        for place in places[start : start + count].tolist():
            key, suffix = _split(archive.name(numbers[place])) or ("", "")
            own, field = runs.setdefault(key, []), suffix.lower()
            if previous != (key, place - 1) or field in own[-1]:
                own.append({})
            own[-1][field] = numbers[place]
            previous = (key, place)
        start += count
        yield from runs.items()


def _samples(archive: Archive, key: str, runs: list[Members], log: Log) -> Iterable[Members]:
    """Runs of one key are one sample if no field repeats, and each a sample if they all overlap."""
    if len(runs) == 1:
        return runs
    joined = {field: number for run in runs for field, number in run.items()}
    if len(joined) == sum(map(len, runs)):
        return [joined]
    if any(a.isdisjoint(b) for a, b in combinations({frozenset(run) for run in runs}, 2)):
        log.bad(
            f"{archive.url} holds several samples with the key {key!r}, and their members are not "
            "neighbours, so there is no telling which belong together."
        )
        return []
    return runs


def _record(archive: Archive, key: str, members: Members) -> Record:
    check_sample_size(f"{archive.url}: {key}", sum(map(archive.size, members.values())))
    file_names: FileNames = {}
    for field, number in members.items():
        if not (name := archive.name(number)).endswith(field):
            file_names[field] = _HERE.sub("", name)
    fields = {field: archive.read(number) for field, number in members.items()}
    return Record(key, fields, None, file_names or None)
