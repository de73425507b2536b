"""The source that surveys a set of tables, and then converts their rows into blocks."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from shardkit.errors import InputError, warn
from shardkit.format.manifest import ROWS_LAYOUT, Manifest
from shardkit.format.rows import room_for_rows
from shardkit.format.rows_schema import FLOATS, INTEGERS, Schema, holds
from shardkit.progress import SILENT
from shardkit.sources.compressed import Advance
from shardkit.sources.drafts import Draft
from shardkit.sources.inputs import InputFile, first_few
from shardkit.sources.protocols import About, Log, Request, RowSource, found_or_problem
from shardkit.sources.table import PARQUET_SUFFIXES
from shardkit.sources.table.blocks import RowConversion, RowsDraft
from shardkit.sources.table.delimited import survey_delimited
from shardkit.sources.table.options import TableOptions
from shardkit.sources.table.parquet import ParquetTable
from shardkit.sources.table.schema_builder import SchemaBuilder
from shardkit.sources.table.shuffle_rows import RowArrays, blocks
from shardkit.sources.table.survey import RowCells, Section, TableFile, Vocabularies
from shardkit.threads import ThreadPool, map_ahead
from shardkit.units import plural

_MOST_WARNINGS = 5
_WIDE_COLUMNS = 16


class TablePart(NamedTuple):
    table: int
    section: Section


class TableSource(RowSource[TablePart]):
    def __init__(self, files: Sequence[InputFile], request: Request) -> None:
        given = request.options
        # The packer refuses to append rows to other samples, and says why.
        base = request.base if request.base and request.base.layout == ROWS_LAYOUT else None
        like = _checked_like(request.like, base)
        self._options = options = TableOptions.parse(given, base, like)
        self._block_bytes, self._compressed = given.block_bytes, given.zstd_level is not None
        request.snapshot.add(files)
        self.stamp = b"".join(file.stamp() for file in files)
        self._tables, words = _survey_all(files, options, request)
        notes = _notes(self._tables)
        for note in notes:
            request.progress.note(note)
        _warn([warning for table in self._tables for warning in table.warnings])
        builder = SchemaBuilder(self._tables, options, base, like)
        self._plan = builder.plan(words)
        _warn(list(builder.warnings.values()))
        start = base.source.get("rows_read", base.written) if base else 0
        self._first_rows = list(accumulate((table.rows for table in self._tables), initial=start))
        self.parts = [TablePart(n, each) for n, t in enumerate(self._tables) for each in t.sections]
        self.about = About(
            metadata=self._metadata(base),
            schema=self._plan.schema.to_json(),
            summary=[*notes, *_describe(self._plan.schema)],
        )
        if not options.skip_bad:
            self._fail_early()

    def size(self, part: TablePart) -> int:
        return part.section.stored_bytes

    def drafts(self, parts: Sequence[TablePart], log: Log, seed: str | None) -> Iterator[Draft]:
        room = room_for_rows(self._plan.schema, self._block_bytes)
        for rows in blocks(self._rows(parts, log), room, seed):
            yield RowsDraft(rows, self._plan.schema, self._compressed)

    def _rows(self, parts: Iterable[TablePart], log: Log) -> Iterator[RowArrays]:
        codes = {
            name: {value: code for code, value in enumerate(vocabulary.values)}
            for name, vocabulary in self._plan.vocabularies.items()
        }

        def convert(task: tuple[int, Callable[[], RowCells]]) -> tuple[RowArrays, list[str]]:
            table, cells = task
            columns, first_row = self._tables[table].columns, self._first_rows[table]
            conversion = RowConversion(cells(), columns, self._plan, codes, first_row)
            return conversion.rows, conversion.problems()

        tasks = (
            (n, cells) for n, each in parts for cells in self._tables[n].read(each, log.advance)
        )
        with ThreadPool(threads := self._options.threads) as pool:
            for rows, problems in map_ahead(pool, convert, tasks, threads):
                for problem in problems:
                    log.bad(problem)
                if len(rows):
                    yield rows

    def _fail_early(self) -> None:
        """Raise, before anything is packed, at the first bad cell of a file known to have one."""
        for number, table in enumerate(self._tables):
            if not self._seems_to_fit(table):
                parts = (part for part in self.parts if part.table == number)
                for _ in self._rows(parts, Log(skip_bad=False)):
                    pass

    def _seems_to_fit(self, table: TableFile) -> bool:
        for field in self._plan.schema.fields:
            for name in set(field.columns).difference(self._plan.vocabularies):
                column = table.columns[name]
                if column.misfits and field.type in (*INTEGERS, *FLOATS):
                    return False
                if field.type in INTEGERS and not holds(str(field.type), *column.range or (0, 0)):
                    return False
        return True

    def _has_iso_tags(self, base: Manifest | None) -> bool:
        types = (str(each.columns[name].type) for each in self._tables for name in self._plan.tags)
        before = base is not None and "iso_tags" in base.source
        return before or (self._plan.iso_tags and any(t.startswith("timestamp") for t in types))

    def _metadata(self, base: Manifest | None) -> dict[str, Any]:
        vocabularies = {name: list(each.values) for name, each in self._plan.vocabularies.items()}
        optional = {
            "key_field": self._plan.key,
            "columns": list(self._options.columns) or None,
            "vocabularies": vocabularies or None,
            "iso_tags": self._has_iso_tags(base) or None,
        }
        given = {key: value for key, value in optional.items() if value is not None}
        return {"rows_read": self._first_rows[-1], **given}


def _checked_like(like: Manifest | None, base: Manifest | None) -> Manifest | None:
    if like and like.layout != ROWS_LAYOUT:
        raise InputError("--like names a dataset that is not a table, and this input is one.")
    if like and base and _meaning(like) != _meaning(base):
        raise InputError(
            "The datasets of --like and --append differ in their columns, types or codes. Leave "
            "out --like, since an append keeps those of its dataset."
        )
    return like


def _meaning(manifest: Manifest) -> tuple[object, ...]:
    fields = Schema.from_json(manifest.schema).fields
    return {f.name: (f.type, f.stack) for f in fields}, manifest.source.get("vocabularies")


def _survey_all(
    files: Sequence[InputFile], options: TableOptions, request: Request
) -> tuple[list[TableFile], Vocabularies]:
    progress, here = request.progress, request.map is map
    sizes = [file.size_or_zero() for file in files]
    progress.start("Surveying", sum(sizes))
    advance = (progress if here else SILENT).advance
    survey = partial(found_or_problem, partial(survey_file, options=options, advance=advance))
    tables, words = [], Vocabularies()
    for size, found in zip(sizes, request.map(survey, zip(files)), strict=True):
        progress.advance(0 if here else size)
        for problem in [found] if isinstance(found, str) else found.bad:
            request.log.bad(problem)
        if isinstance(found, TableFile) and found.rows > len(found.bad):
            for name in list(found.vocabularies):
                words.add(name, found.vocabularies.pop(name))
            found.bad.clear()
            tables.append(found)
    if not tables:
        skipped = request.log.skipped
        why = f" The first bad input: {skipped[0]}" if skipped else ""
        named = first_few(file.url for file in files)
        raise InputError(f"There is no row of data in {named}, so nothing was written.{why}")
    return tables, words


def survey_file(file: InputFile, options: TableOptions, advance: Advance) -> TableFile:
    """Survey a file as Parquet if its name or its first bytes say so, and else as text."""
    with file.open() as stored:
        has_magic = re.match(rb"PAR1[\x00-\x1f]", stored.read(5))
    if not (has_magic or file.name.lower().endswith(PARQUET_SUFFIXES)):
        return survey_delimited(file, options, advance)
    table = ParquetTable(file)
    table.survey(options, advance)
    return table


def _notes(tables: Sequence[TableFile]) -> list[str]:
    """Say what was detected, once for all the files that are alike."""
    alike: dict[str, list[str]] = {}
    for table in tables:
        if table.notes:
            alike.setdefault("; ".join(table.notes), []).append(table.file.name)
    notes = [f"Detected in {first_few(names)}: {found}." for found, names in alike.items()]
    return notes[: 2 * _MOST_WARNINGS]


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings[:_MOST_WARNINGS]:
        warn(warning)
    if rest := warnings[_MOST_WARNINGS:]:
        warn(f"{plural(len(rest), 'more warning')} of this kind. The last: {rest[-1]}")


def _describe(schema: Schema) -> Iterator[str]:
    plain = [field for field in schema.fields if not field.stack]
    types = Counter(next(iter(f.type)) if isinstance(f.type, dict) else f.type for f in plain)
    listed = [f"{count:,} {type}" for type, count in types.most_common()]
    listed += [f"{f.name} ({len(f.stack):,} x {f.type})" for f in schema.fields if f.stack]
    yield f"Fields: {', '.join(listed) or 'none'}."
    if sum(field.numeric for field in plain) >= _WIDE_COLUMNS:
        yield "This table is wide. With --stack 'x=PATTERN', a batch holds columns as one matrix."
