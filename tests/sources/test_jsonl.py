import gzip
import json
import tempfile
from pathlib import Path

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import shardkit
from shardkit import InputError
from shardkit.errors import ShardkitWarning, UsageError
from shardkit.sources.jsonl.lines import split_lines
from shardkit.sources.jsonl.multiline import multiline_values
from tests.support.packing import by_key, keys, strict_warnings, write_files

pytestmark = strict_warnings

LINES = [
    '{"id": "007", "text": "a\u2028b\x85c", "n": 1.10, "meta": {"lang": "en"}}',
    '{"id":7,"text":"caf\\u00e9 \u4e2d \U0001f600","n":NaN,"meta":{"lang":"zh"}}',
    '{"id": "a.b/c", "text": "", "n": 9007199254740993, "meta": {"lang": null}}',
]
TEXT = "\n".join(LINES) + "\n"
DATA = TEXT.encode()
ARRAY = "[\n  " + ",\n  ".join(LINES) + "\n]\n"
zstd = zstandard.compress


def long_window(data):
    parameters = zstandard.ZstdCompressionParameters(window_log=31)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return stream.compress(data) + stream.flush()


SAVED = {
    "clean": DATA,
    "no last line end": DATA[:-1],
    "CRLF": DATA.replace(b"\n", b"\r\n"),
    "CR": DATA.replace(b"\n", b"\r"),
    "blank lines and indents": b"\n \n" + DATA.replace(b"\n", b" \n\n\t"),
    "joined files with marks": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
    **{name: TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
    "two gzip members": gzip.compress(DATA[:50]) + gzip.compress(DATA[50:]),
    "two zstd frames": zstd(DATA[:50]) + zstd(DATA[50:]),
    "a skippable frame": b"\x50\x2a\x4d\x18\2\0\0\0.." + zstd(DATA),
    "the longest zstd window": long_window(DATA),
    "array": ARRAY.encode(),
    "array on one line": f"[{','.join(LINES)}]".encode(),
    "array as gzip of UTF-16": gzip.compress(ARRAY.encode("utf-16")),
}


def pack(folder, data, name="a.jsonl", **options):
    return shardkit.pack(write_files(folder, {name: data}) / name, folder.parent / "out", **options)


@pytest.mark.parametrize("how", SAVED)
def test_records_are_unchanged_however_the_file_was_saved(folder, out, how):
    assert pack(folder, SAVED[how]).source == "jsonl"
    assert by_key(out) == {f"a/{n}": {"json": line.encode()} for n, line in enumerate(LINES)}


@pytest.mark.parametrize(
    "records",
    [
        ["[1, 2]", "[3]"],
        ['"text"', "5", "null"],
        ['{\n  "a": [\n    1\n  ]\n}', '{\n  "a": 2\n}'],
        ['{"a": 1,\n "b": 2}', '{"a": 3}'],
        ["[" * 256 + "]" * 256, json.dumps({"code": "{[" * 999})],
    ],
)
def test_any_value_is_a_record(folder, out, records):
    pack(folder, "\n".join(records).encode(), shuffle=False)
    assert [sample["json"].decode() for sample in shardkit.Dataset(out)] == records


def test_key_and_tag_fields(folder, out):
    pack(folder, DATA, key_field="id", tag_field=["meta.lang", "text"], shuffle=False)
    assert keys(out) == ["007", "7", "a.b/c"]
    assert list(shardkit.Dataset(out).tag("meta.lang")) == ["en", "zh", None]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b'{"a": 1}\n\n{"\xc3\xa9": 1,}\n', {}, "line 3, column 9: .*no comma before '}'"),
        (b"{'a': 1}", {}, "line 1, column 2: .*json.dumps"),
        (b"\n", {}, "holds no record"),
        (b'{"a": 1}\r\n{"a": "cut', {}, "line 2, column 7: .*unterminated string"),
        (b'{"a": 1}{"a": 2}\n', {}, "line 1, column 9: .*the end of the line"),
        (b'{"a": 1}\n{"a": "caf\xe9"}\n', {}, "line 2, column 11: .*--encoding"),
        (b'[{"a": 1},\n {"a": "caf\xe9"}]', {}, "line 2, column 12: .*--encoding"),
        ('1\n"\ud800x"'.encode("utf-16", "surrogatepass"), {}, "line 2, column 2: .*encoding"),
        (b'[{"a": 1},\n {"a": 2}', {}, "line 2, column 10: .*found the end"),
        (b'[{"a": 1},\n {"a": 2},\n]', {}, "line 3, column 1: .*no comma"),
        (b"1\n" + b"[" * 257 + b"]" * 257, {}, "line 2, .*256 levels"),
        (b"[" * 100_000, {}, "line 1, .*256 levels"),
        (b"1\n" + b"9" * 5000, {}, "line 2, .*digits"),
        (b'{"id": 1}\n{"ID": 2}', {"key_field": "id"}, "line 2: .*no key 'id'.*'ID'"),
        (b'{"id": 1.5}', {"key_field": "id"}, "line 1: the key `id` is 1.5"),
        (b'{"t": [1]}', {"tag_field": "t"}, "line 1: the tag `t`"),
        (gzip.compress(DATA)[:-3], {}, "cut off"),
        (zstd(DATA) + zstd(DATA)[:-1], {}, "cut off"),
        (zstd(DATA) + DATA, {}, "damaged zstd"),
        (b"\xfd7zXZ\0....", {}, "compressed with xz"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_input_is_named_and_nothing_is_published(folder, out, data, options, message):
    with pytest.raises(InputError, match=rf"a\.jsonl.*{message}"):
        pack(folder, data, **options)
    assert not (out / "manifest.json").exists()


@pytest.mark.parametrize("start", [b'"', b'["'])
def test_an_endless_record_is_refused_at_the_limit(folder, start):
    four_gigabytes = zstd(start) + zstd(b"x" * 2**26) * 2**6
    with pytest.raises(InputError, match=r"line 1, .*limit of 64 MiB"):
        pack(folder, four_gigabytes)


def test_skip_bad_lists_lines_and_leaves_out_a_damaged_file_whole(folder, out):
    files = {"a.jsonl": b'1\n{"a\n3\n', "b.jsonl.gz": gzip.compress(DATA)[:-8] + bytes(8)}
    with pytest.warns(ShardkitWarning, match="Skipped 2"):
        packed = shardkit.pack(write_files(folder, files), out, skip_bad=True)
    assert by_key(out) == {"a/0": {"json": b"1"}, "a/2": {"json": b"3"}}
    assert "b.jsonl.gz holds damaged" in packed.skipped[0]
    assert "a.jsonl, line 2" in packed.skipped[1]


def test_another_encoding_is_stored_as_utf8(folder, out):
    pack(folder, '{"t": "\u4e2d\u6587"}'.encode("gbk"), encoding="gbk")
    assert json.loads(by_key(out)["a/0"]["json"].decode()) == {"t": "\u4e2d\u6587"}
    with pytest.raises(UsageError, match="--encoding"):
        pack(folder, DATA, encoding="klingon", overwrite=True)


def test_keys_stay_distinct_across_files_and_appends(folder, out):
    write_files(folder, {"a.jsonl": b"1", "a.jsonl.gz": gzip.compress(b"2"), "x/a.jsonl": b"3"})
    with pytest.warns(UserWarning, match="Both a.jsonl and a.jsonl.gz"):
        shardkit.pack(folder, out)
    shardkit.pack(folder / "x", out, append=True)
    assert sorted(keys(out)) == ["a/0", "a~2/0", "a~3/0", "x/a/0"]


def test_an_append_keeps_the_key_field(folder, out):
    pack(folder, b'{"id": "first"}', key_field="id")
    pack(folder, b'{"id": "second"}', append=True)
    assert keys(out) == ["first", "second"]


def test_a_large_file_is_mixed_whole_and_keeps_its_numbers(folder, out):
    lines = [b'{"n": %d, "pad": "%s"}\r\n\n' % (n, b"x" * 50_000) for n in range(1400)]
    lines[1300] = b"oops\n"
    with pytest.warns(ShardkitWarning, match="line 2601, column 1"):
        pack(folder, b"\xef\xbb\xbf" + b"".join(lines), skip_bad=True, tag_field="n")
    numbers = shardkit.Dataset(out).tag("n").tolist()
    assert shardkit.Dataset(out)[5]["__key__"] == f"a/{numbers[5]}"
    assert sorted(numbers) == [n for n in range(1400) if n != 1300]
    assert keys(out) == [f"a/{n}" for n in numbers]


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({"a.json": b'{"x": 1}', "b.json": b'{"x": 2}'}, "files"),
        ({"a.json": b"[1, 2]", "b.json": b"[3, 4]"}, "files"),
        ({"a.json": ARRAY.encode(), "b.json.gz": gzip.compress(DATA)}, "jsonl"),
        ({"a.jsonl": DATA, "a.wav": b"RIFF"}, "files"),
    ],
)
def test_auto_tells_records_from_files(folder, out, files, kind):
    assert shardkit.pack(write_files(folder, files), out).source == kind


def test_what_describes_the_records_is_left_out(folder, out):
    write_files(folder, {"a.jsonl": DATA, "info.json": b'{"rows": 3}', "README.md": b"# A"})
    with pytest.warns(ShardkitWarning, match=r"README\.md, info\.json"):
        assert shardkit.pack(folder, out).samples == 3


def test_a_single_line_among_lines_of_arrays_gets_a_warning(folder, out):
    write_files(folder, {"a.jsonl": b"[1, 2]\n[3, 4]\n", "b.jsonl": b"[5, 6]\n"})
    with pytest.warns(ShardkitWarning, match=r"b\.jsonl holds one array"):
        shardkit.pack(folder, out)


def test_a_list_inside_one_object_gets_a_warning(folder):
    with pytest.warns(ShardkitWarning, match="single record.*'data'"):
        assert pack(folder, b'{"data": [{"a": 1}, {"a": 2}]}', "a.json").samples == 1


ITEMS = [json.dumps({"n": n, "text": "x" * 999}) for n in range(1500)]


@pytest.mark.parametrize("opening", ['{"rows": [\n', '{"v": 1,\r\n "rows": [', '{"rows":\n['])
def test_a_document_of_any_size_may_span_lines(folder, out, opening):
    text = opening + ",\n".join(ITEMS) + "]}"
    with pytest.warns(ShardkitWarning, match="single record.*'rows'"):
        pack(folder, text.encode(), "a.json")
    assert by_key(out) == {"a/0": {"json": text.encode()}}


def test_an_error_deep_in_a_document_is_placed_there(folder):
    with pytest.raises(InputError, match="line 1501, column 1023"):
        pack(folder, ('{"rows": [\n' + ",\n".join(ITEMS) + "}}").encode())


def test_a_first_line_that_is_cut_off_spoils_no_other(folder):
    with pytest.warns(ShardkitWarning, match="Skipped 1"):
        assert pack(folder, b'{"a": [1,\n' + DATA, skip_bad=True).samples == 3


@pytest.mark.parametrize("form", ["[%s1]\n1", '{"a": [%s1]}', '[{"a": [%s1]}]'])
def test_millions_of_empty_arrays_in_a_record_are_refused(folder, form):
    with pytest.raises(InputError, match=r"line 1, .*limit of 1,000,000 arrays"):
        pack(folder, (form % ("[],{}," * 1_500_000)).encode())


def test_brackets_in_text_are_no_arrays(folder):
    assert pack(folder, json.dumps({"code": '"[]' * 1_100_000}).encode()).samples == 1


def pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


TEXTS = st.text('a"\\\n],\xe9\u2028\U0001f600', max_size=30)
VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=60)
@given(st.lists(VALUES, max_size=5), st.integers(1, 30), st.booleans())
def test_an_array_reads_the_same_wherever_chunks_end(values, size, escaped):
    data = json.dumps(values, ensure_ascii=escaped, indent=size % 2 or None).encode()
    found = list(multiline_values(pieces(data, size), in_array=True))
    assert [json.loads(text) for _, text, _ in found] == values


@given(st.text("a\r\n", max_size=20), st.integers(1, 5))
def test_lines_are_the_same_wherever_chunks_end(text, size):
    found = split_lines(pieces(text.encode(), size))
    assert [line for batch in found for line in batch] == text.encode().splitlines()


@settings(max_examples=40)
@given(
    st.sampled_from([gzip.compress(DATA, mtime=0), zstd(DATA), ARRAY.strip().encode()]), st.data()
)
def test_a_cut_anywhere_is_an_error(whole, data):
    with tempfile.TemporaryDirectory() as folder, pytest.raises(InputError):
        pack(Path(folder, "in"), whole[: data.draw(st.integers(4, len(whole) - 1))])


def test_the_public_sample(public_samples, expected, out):
    path = public_samples / "tables/test.jsonl"
    assert shardkit.pack(path, out).samples == expected["tables/test.jsonl"]["rows"]
    samples = by_key(out)
    assert [
        samples[f"test/{n}"]["json"] for n in range(len(samples))
    ] == path.read_bytes().splitlines()
    assert list(json.loads(samples["test/0"]["json"])) == expected["tables/test.jsonl"]["columns"]
