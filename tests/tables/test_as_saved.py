"""Files as people save them give what clean ones give, or a message that names the cause."""

import csv
import gzip
import io

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import shardkit
from tests.support.tables import Tables, columns_of, same

CLEAN = 'name,city,count,price\nAnn,"Anytown, WW",12000,1234.5\nBob,Rome,-5,0.25\nCy,Oslo,,3.0\n'
COLUMNS = {
    "name": ["Ann", "Bob", "Cy"],
    "city": ["Anytown, WW", "Rome", "Oslo"],
    "count": [12000, -5, None],
    "price": [1234.5, 0.25, 3.0],
}


def written(rows=None, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows or csv.reader(CLEAN.splitlines()))
    return text.getvalue()


SEMICOLONS = written(delimiter=";")
VARIANTS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "tabs": written(delimiter="\t"),
    "bars": written(delimiter="|"),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "decimal commas and tabs": written(delimiter="\t").replace(".", ","),
    "spaces in thousands": SEMICOLONS.replace(".", ",").replace("12000", "12\xa0000"),
    "spaces after commas": CLEAN.replace(", ", "~").replace(",", ", ").replace("~", ", "),
    "spaces around numbers": CLEAN.replace("-5", " -5 "),
    "spaces after names": CLEAN.replace("name,", "name ,"),
    "blank rows": "\n" + CLEAN.replace("Bob", "\n  \n,,,\nBob") + ",,,\n\n",
    "title": "Sales report\n" + CLEAN,
    "title with a comma": "Sales, 2024\n\n" + CLEAN,
    "padded title": "Sales report,,,\n,,,\n" + CLEAN,
    "title above decimal commas": "Umsatz, 2024\n" + SEMICOLONS.replace(".", ","),
    "comments": "# Exported: 2024-01-02\n# Source: a, b\n" + CLEAN,
    "groups above names": "Who,,What,\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "markdown fence": f"```csv\n{CLEAN}```\n",
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas below the header": CLEAN.replace("\n", ",\n").replace("price,", "price"),
    "gzip": gzip.compress(CLEAN[:30].encode()) + gzip.compress(CLEAN[30:].encode()),
    "zstd": zstandard.compress(CLEAN[:30].encode()) + zstandard.compress(CLEAN[30:].encode()),
    **{
        name: CLEAN.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
    },
}


@pytest.mark.parametrize("name", VARIANTS)
def test_an_ordinary_variant_gives_the_same_values(tables, name):
    same(tables.columns(VARIANTS[name]), COLUMNS)
    assert not tables.warnings


def test_the_summary_says_what_was_detected(tables):
    tables.pack(("Umsatz\n" + VARIANTS["decimal commas"] + ";;;\n").encode("utf-16"))
    for found in ("UTF-16", "semicolons", "1 line above", "decimal commas", "1 row of empty"):
        assert found in tables.packed.summary[0]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["José", "Köln"]),
        ("cp1252", ["informação", "x"]),
        ("cp1252", ["Größe", "5 € – “so”"]),  # noqa: RUF001
        ("gbk", ["北京", "上海"]),
        ("gbk", ["男", "女"]),
        ("gbk", ["A型", "你好，世界。"]),  # noqa: RUF001
    ],
)
def test_an_old_encoding_is_found_and_named(tables, encoding, words):
    assert tables.columns(f"a,n\n{words[0]},1\n{words[1]},2\n".encode(encoding))["a"] == words
    assert "--encoding" in tables.warnings


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("cp1251", "Москва"),
        ("shift_jis", "東京タワー"),
        ("euc_kr", "다람쥐 헌 쳇바퀴에 타고파 서울"),
    ],
)
def test_another_encoding_must_be_named(tables, encoding, word):
    data = f"a,n\n{word},1\n".encode(encoding)
    assert "--encoding" in tables.refusal(data)
    assert tables.columns(data, encoding=encoding)["a"] == [word]


def test_a_column_that_repeats_two_chinese_words_is_found(tables):
    assert tables.columns(("a,n\n" + "男,1\n女,2\n" * 500).encode("gbk"))["a"] == ["男", "女"] * 500


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_no_mark_may_start_in_chinese(tables, encoding):
    assert tables.columns("姓名,n\nAnn,1\nBob,2\n".encode(encoding))["姓名"] == ["Ann", "Bob"]


def test_a_byte_that_the_named_encoding_lacks_makes_a_bad_row(tables):
    data = b"a,n\nx,1\ny\x81,2\n"
    assert "line 3 is not Windows-1252 in column 1" in tables.refusal(data, encoding="cp1252")


def test_an_encoding_that_shows_only_late_is_found(tables):
    dataset = tables.pack(("a,n\n" + f"{'x' * 999},1\n" * 5000 + "café,2\n").encode("cp1252"))
    assert (len(dataset), dataset[-1]["a"]) == (5001, "café")


def test_one_line_in_another_encoding_is_a_bad_row(tables):
    data = "a,n\nJosé,1\n".encode() + "Zoë,2\n".encode("cp1252")
    assert "line 3 is not UTF-8 in column 1" in tables.refusal(data)
    assert tables.columns(data, skip_bad=True)["a"] == ["José"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('a,b\n"x\ny",1\n\n2\n3,4\n', "line 5 has 1 cell, expected 2"),
        ("a,b\r\n1,2\r\n3,4,5\r\n6,7\r\n", "line 3 has 3 cells, expected 2"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 cells, expected 2"),
        ("a,b,c\n1,2\n3,4\n", "line 2 has 2 cells, expected 3"),
        ("x\n1,5\n2,5\n", "line 2 has 2 cells, expected 1"),
        ('a,b\n1,"never closed\n2,x\n', "line 2 has a quote"),
        ('a,b\n1,"cut off\n2,"x"\n', "line 2 has a quote"),
        ('a,b\n1,"He said "no" to me"\n', "line 2 has a quote"),
        ("a,b\nx,y\n\ufeffa,b\nz,w\n", "line 3 repeats the header"),
        ('"a"\t"b"\n"x"\t"cut\n', "line 2 has a quote"),
        ("", "is empty"),
        ("a,b\n", "no row of data"),
        (b"\x89HDF\x00\x00\x02", "is not text"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut off"),
    ],
)
def test_a_broken_file_is_refused_by_line(tables, text, problem):
    path = tables.write(text)
    message = tables.refusal(path)
    assert str(path) in message
    assert problem in message


def test_skip_bad_lists_what_it_leaves_out_and_keeps_the_numbering(tables):
    dataset = tables.pack('a,b\n1,2\n3\n4,"5\n6,x\n7,8\n', "", skip_bad=True, dtype="b=int8")
    assert [(row["__key__"], row["a"]) for row in dataset] == [("0", 1), ("4", 7)]
    for problem, place in zip(
        tables.packed.skipped, ["line 3", "line 4", "is empty", "line 5, column 'b'"], strict=True
    ):
        assert place in problem
    assert tables.append("a,b\n9,9\n")[-1]["__key__"] == "5"


def test_spaces_in_text_are_kept(tables):
    assert tables.columns("prompt,reply\nso ?, yes\nor?, no \n")["reply"] == [" yes", " no "]


def test_quotes_inside_an_unquoted_cell_are_characters(tables):
    columns = tables.columns('a,b\n5" disk,1\n"x ""y""",2\n3" nail,3\n')
    assert columns["a"] == ['5" disk', 'x "y"', '3" nail']


def test_tab_separated_text_may_have_no_quoting(tables):
    columns = tables.columns('a\tb\n"Well," he said\t1\n"open\t2\nclose"\t3\n')
    assert columns == {"a": ['"Well," he said', '"open', 'close"'], "b": [1, 2, 3]}
    assert "line 2" in tables.warnings


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("1,2.5\n3,4.5\n", "--no-header"),
        ("5.1,setosa\n4.9,setosa\n", "--no-header"),
        ("a,b;c\nx,y;z\n", "--delimiter"),
        ("a b\n1 2\n3 4\n", "--delimiter"),
        ("text\nwell, yes\nno, never\n", "--delimiter"),
        ("a,n\nx,1\ny,2\nTotal,3\n", "line 4 starts with 'Total'"),
        ("a,n\n,kg\nx,1\ny,2\n", "line 2, column 'n' holds 'kg'"),
        ("Who,,What,\na,b,c,d\ne,f,g,h\n", "unnamed"),
    ],
)
def test_what_is_in_doubt_is_said(tables, text, hint):
    tables.pack(text)
    assert hint in tables.warnings


def test_flags_settle_the_doubts(tables):
    assert tables.columns("1,2.5\n3,4.5\n", no_header=True) == {"c0": [1, 3], "c1": [2.5, 4.5]}
    assert tables.columns("a,b;c\nx,y;z\n", delimiter=",") == {"a": ["x"], "b;c": ["y;z"]}
    assert tables.columns(tables.write("a b\n1 2\n", "t.txt"), delimiter=" ") == {
        "a": [1],
        "b": [2],
    }
    assert not tables.warnings


def test_one_column(tables):
    assert tables.columns('n\n1\n""\n\n3\n') == {"n": [1, None, 3]}
    assert tables.columns('text\n"a, b"\nc; d\ne\n') == {"text": ["a, b", "c; d", "e"]}


def test_names_can_be_anything(tables):
    row = tables.pack(",a,a,a.b,A,__key__,__null__,a~2,ü/*\n0,1,2,3,4,5,6,7,8\n")[0]
    names = ["", "a", "a~3", "a.b", "A", "__key__~2", "__null__~2", "a~2", "ü/*"]
    assert row == {"__key__": "0", **{name: n for n, name in enumerate(names)}}
    assert "'a' is 'a~3'" in tables.warnings


@pytest.mark.parametrize("compress", [bytes, zstandard.compress])
def test_rows_with_line_breaks_survive_the_cuts_between_chunks(tables, compress):
    rows = [[n, f'{n} "q",\r\n' * 100] for n in range(7000)]
    text = written([["n", "text"], *rows, [1, 2, 3]])
    dataset = tables.pack(compress(text.encode()), skip_bad=True, shuffle=True)
    assert sorted([row["n"], row["text"]] for row in dataset) == rows
    assert "line 707002 has 3 cells" in tables.packed.skipped[0]


@pytest.mark.parametrize("start", ["a,b\n1,2\n3,", 'a,b\n1,2\n3,"\n', "a"])
def test_an_endless_row_is_refused(tables, start):
    data = zstandard.compress(start.encode()) + zstandard.compress(b"x" * 2**24) * 1000
    assert "longer than the limit of 64 MiB" in tables.refusal(data)


def test_too_many_columns_are_refused(tables):
    assert "limit of 100,000" in tables.refusal("a," * 200_000 + "\n1\n")


cells = st.text('ab ,;"\t\r\n\\é#', max_size=6).map(lambda text: text + "x")


@settings(max_examples=40)
@given(
    rows=st.lists(st.tuples(cells, cells, cells), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_pythons_csv_writes_comes_back(tmp_path_factory, rows, delimiter, quoting):
    text = written([("p", "q", "r"), *rows], delimiter=delimiter, quoting=quoting)
    dataset = Tables(tmp_path_factory.mktemp("csv")).pack(text)
    assert list(zip(*columns_of(dataset).values(), strict=True)) == rows


@pytest.mark.parametrize(
    "text", ["Sales, 2024\n\nname,age\nAnn,3\nBob,4\n", "name, age\n\nAnn,3\nBob,4\n"]
)
def test_a_title_as_wide_as_the_table_is_told_from_a_header(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    shardkit.pack(tmp_path / "a.csv", tmp_path / "out", shuffle=False)
    rows = [(row["name"], row["age"]) for row in shardkit.Dataset(tmp_path / "out")]
    assert rows == [("Ann", 3), ("Bob", 4)]
