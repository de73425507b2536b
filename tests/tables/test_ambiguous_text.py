"""Text that could be cut in several ways is cut as its suffix says, or with a warning."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.tables import Tables, columns_of


def written(rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue()


lines = st.lists(st.sampled_from(["a", "1", "x y"]), min_size=1, max_size=3)
inner_tables = st.builds(
    lambda rows, between: "\n".join(between.join(row) for row in rows) + "z",
    st.lists(lines, min_size=1, max_size=4),
    st.sampled_from(";|,\t"),
)


@settings(max_examples=60)
@given(
    rows=st.lists(st.tuples(inner_tables, inner_tables), min_size=1, max_size=5),
    suffix=st.sampled_from(["csv", "psv"]),
)
def test_the_suffix_decides_whatever_the_cells_hold(tmp_path_factory, rows, suffix):
    tables = Tables(tmp_path_factory.mktemp("cells"))
    text = written([("p", "q"), *rows], "," if suffix == "csv" else "|")
    dataset = tables.pack(tables.write(text, f"t.{suffix}"))
    assert list(zip(*columns_of(dataset).values(), strict=True)) == rows


def test_lists_in_cells_do_not_turn_the_header_into_a_title(tables):
    assert tables.columns("id,tags\nu,a;b;c\nv,d;4;f\nw,g;5;i\n")["tags"][0] == "a;b;c"
    assert not tables.warnings


def test_one_bad_row_does_not_change_the_delimiter(tables):
    code = "if x:\n\tgo()\n\tstop()\n\tgo()"
    assert "line 10 has 1 cell" in tables.refusal(
        written([("n", "code"), (1, code), (2, code), [3]])
    )


def test_another_delimiter_that_fits_as_well_is_named(tables):
    assert tables.columns("name;price, net;n\nA;1,5;1\nB;2,5;2\n")["price, net"] == [1.5, 2.5]
    assert "--delimiter" in tables.warnings


@pytest.mark.parametrize("other", ";|\t")
def test_the_suffix_decides_where_another_delimiter_gives_more_cells(tables, other):
    text = "a;b;c,d\nx;y;z,w\n".replace(";", other)
    assert tables.columns(text)["d"] == ["w"]
    assert "split at commas, as it was" in tables.warnings


@pytest.mark.parametrize(
    "texts",
    [
        ['"so', "on", 'end"', "x"],
        ["a", '"so', 'end"', '"again', "on", 'done"'],
    ],
)
@pytest.mark.parametrize("at", [0, 1, 2])
def test_stray_quotes_in_a_tsv_swallow_no_rows(tables, texts, at):
    rows = [["p", "q", "r"], *(["u"] * at + [text] + ["v"] * (2 - at) for text in texts)]
    path = tables.write("".join("\t".join(row) + "\n" for row in rows), "t.tsv")
    assert tables.columns(path)["pqr"[at]] == texts
    assert "several whole rows" in tables.warnings


@pytest.mark.parametrize(("header", "cell"), [("n\tt", "one\ntwo"), ('"n"\tt', "one\n2\ttwo")])
def test_a_tsv_keeps_the_lines_of_a_quoted_cell(tables, header, cell):
    assert tables.columns(tables.write(f'{header}\n1\t"{cell}"\n', "t.tsv"))["t"] == [cell]
    assert not tables.warnings


@pytest.mark.parametrize(
    "comments", ["# made by hand, in May\n", "# a\n# b, c\n", "# b, c\n## d\n", "# x, y, z\n"]
)
@pytest.mark.parametrize("cell", ["word", 5])
def test_a_comment_is_no_header_whatever_its_commas(tables, comments, cell):
    assert tables.columns(f"{comments}a,b\nx,{cell}\n") == {"a": ["x"], "b": [cell]}
    assert not tables.warnings


def test_a_comment_is_no_row_either(tables):
    assert tables.columns("# by hand, May\n1,2\n", no_header=True) == {"c0": [1], "c1": [2]}
    assert tables.columns("#fff,1\nred,2\n", no_header=True)["c0"] == ["#fff", "red"]


@pytest.mark.parametrize(
    ("text", "names", "warning"),
    [
        ("#v2,final\na,b\nx,1\n", ["a", "b"], ""),
        ("# v2,final\na,b\nx,y\n", ["a", "b"], "left out as a comment"),
        ("# by hand, May\n# x,y\n1,2\n", ["# x", "y"], "taken as the header"),
        ("#word,tag\ngo,verb\nsky,noun\n", ["#word", "tag"], "taken as the header"),
        ("#,name\n1,Ann\n", ["#", "name"], ""),
        ('"# seen",name\nfew,Ann\nall,Bob\n', ["# seen", "name"], ""),
    ],
)
def test_a_header_may_start_with_a_hash(tables, text, names, warning):
    assert list(tables.columns(text)) == names
    assert warning in tables.warnings if warning else not tables.warnings


@pytest.mark.parametrize("above", ["a,b\nx,y\nz,w\n", "k,1\n", "k,v\n", "n\n1\n2\n", "w\n" * 6])
def test_rows_above_a_wider_header_are_not_left_out_in_silence(tables, above):
    assert len(tables.pack(above + "a,b,c\n" + "1,2,3\n" * 9)) == 9
    assert "If they hold data" in tables.warnings


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("x,y\nrow1,1,2\nrow2,3,4\n", {}),
        ('"x"\t"y"\n"1"\t"a"\t"b"\n', {}),
        ('"x" "y"\n"1" 0.5 1\n"2" 0.7 0\n', {"delimiter": " "}),
        ('"x" "y"\n"1" 0.5 1\n"2" 0.7 0\n', {}),
    ],
)
def test_the_row_names_of_r_are_named_as_the_cause(tables, text, options):
    assert "row names" in tables.refusal(text, **options)


@pytest.mark.parametrize("cell", [r'"a \"b\" c"', r'"5\", or so"', '"a\nb \\"c\\""', r'"end\""'])
def test_a_backslash_before_a_quote_is_named_as_the_cause(tables, cell):
    assert "backslash" in tables.refusal(f"n,t\n1,{cell}\n2,x\n")


def test_a_backslash_may_end_a_quoted_cell(tables):
    assert tables.columns('n,t\n1,"C:\\"\n')["t"] == ["C:\\"]


def test_a_header_in_another_encoding_is_refused(tables):
    assert "line 1 is not in the encoding" in tables.refusal(b"a\x81,b\n1,2\n", encoding="cp1252")
