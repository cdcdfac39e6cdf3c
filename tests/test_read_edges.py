import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tenalgos as ta
from tenalgos.io import blocks, id_column

NUMBERED = [(1, 2), (2, 30), (30, 1)]
NAMED = [("ann", "bo li"), ("bo li", "cy"), ("cy", "ann")]
MANY = "1 2\n" * 400  # more than are looked at beforehand


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("edges")

    def read(text, name="edges.txt", **options):
        data = text.encode() if isinstance(text, str) else text
        (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        edges = ta.read_edges(folder / name, **options)
        assert list(edges) == ["source", "target", "weight"][: edges.shape[1]]
        return list(edges.itertuples(index=False, name=None))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "# Nodes: 3, Edges: 3\r\n# FromNodeId\tToNodeId\r\n1\t2\r\n2\t30\r\n30\t1",
        "% sym\n  1   2\n#7 8\n\n2\t30 \n30 \t1\n",
        "1,2\n2,30\n30,1\n",
        '\ufeff"1";"2";\n;;\n"2";"30";\n"30";"1";\n',
        "a,b\n1, 2\n2, 30\n30, 1\n",
        "Links in May\n\nFrom To\n1 2\n2 30\n30 1\n",
        "Links in May\n1,2\n2,30\n30,1\n",
        "Links,\n1,2\n2,30\n30,1\n",
        ",source,target\n0,1,2\n1,2,30\n2,30,1\n",
        '"from" "to"\n"1" 1 2\n"2" 2 30\n"3" 30 1\n',
        "1.0,2\n2.0,30\n30.0,1\n",
        "1.000e+00 2.000e+00\n2.000e+00 3.000e+01\n3.000e+01 1.000e+00\n",
        "1 -> 2\n2 -> 30\n30 -> 1\n",
        "1 2 {}\n2 30 {}\n30 1 {}\n",
        ",0,1\n0,1,2\n1,2,30\n2,30,1\n",
        "time,Target,Source\n9,2,1\n9,30,2\n,1,30\n",
    ],
)
@pytest.mark.parametrize("name", ["edges.txt", "edges.txt.gz"])
def test_the_same_edges_as_people_save_them(read, text, name):
    assert read(text, name) == NUMBERED


@pytest.mark.parametrize(
    "text",
    [
        "ann,bo li\nbo li,cy\ncy,ann\n",
        "src\tdst\nann\tbo li\nbo li\tcy\ncy\tann\n",
        'ann "bo li"\n"bo li"  cy\ncy ann\n',
    ],
)
def test_named_nodes(read, text):
    assert read(text) == NAMED


@pytest.mark.parametrize(
    "odd",
    ["007", "+7", "-0", "00", "0x7", "0xFFFFFFFFFF", "8.5", "1e3", "NA", "\u0667", str(2**63)],
)
def test_one_odd_id_makes_all_text(read, odd):
    assert read(f"7 0\n{odd} 7\n") == [("7", "0"), (odd, "7")]
    assert read(f"0 7\n7 {odd}\n") == [("0", "7"), ("7", odd)]


@pytest.mark.parametrize("word", ["Total", "NA", "#REF!", "4x", "inf"])
def test_a_word_among_many_numbers_is_named_by_its_line(read, word):
    with pytest.raises(ValueError, match=f"line 402 has '{word}' among ids.*allow_text"):
        read(f"{MANY}\n2 {word}\n")
    assert read(f"{MANY}2 {word}\n", allow_text=True)[-1] == ("2", word)


def test_ids_that_other_libraries_merge_stay_apart(read):
    edges = [("NA", "5"), ("5", str(2**32 + 5)), ("007", "7")]
    assert read("".join(f"{a} {b}\n" for a, b in edges)) == edges


def test_between_tabs_a_bare_quote_is_text(read):
    assert read('from\tto\n"Al" Y\t"b\n"c"\td\n') == [('"Al" Y', '"b'), ("c", "d")]


def test_a_spreadsheet_error_is_no_comment(read):
    assert read("1,2\n#REF!,2\n#1,3\n2,1\n") == [("1", "2"), ("#REF!", "2"), ("2", "1")]


def test_integers_keep_64_bits(read):
    edges = [(5, 2**32 + 5), (2**63 - 1, -(2**63)), (0, 2**53 + 1)]
    assert read("".join(f"{a} {b}\n" for a, b in edges)) == edges


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("source,target,Weight\n1,2,0.5\n2,1,1e3\n", {}),
        ("weight;u;v\n0,5;1;2\n1.000,0;2;1\n", {}),
        ("1 2 0.5\n2 1 1000\n", {"weights": True}),
        ("1 2 {'weight': 0.5}\n2 1 {'weight': 1000}\n", {}),
        ("Nodes,,Values\nsource,target,weight\n1,2,0.5\n2,1,1000\n", {}),
        ("1 2 9 .5\n2 1 9 1000\n", {"weights": -1}),
        ("from,to,n\n1,2,0.5\n2,1,1000\n", {"weights": "n"}),
        ("n,b,a\n0.5,2,1\n1000,1,2\n", {"source": "a", "target": "b", "weights": 0}),
    ],
)
def test_weights(read, text, options):
    assert read(text, **options) == [(1, 2, 0.5), (2, 1, 1000)]
    assert read(text, **options | {"weights": False}) == [(1, 2), (2, 1)]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1 2 1700000000\n", {}, "line 1 .* weight or .* time.*weights=2 or False"),
        ("user,friend\nann,bo\nbo,ann\n", {}, "line 1.*header or data"),
        ("Report 2024\n1 2\n", {}, "line 1.*header or data"),
        ("1 2 0,5\n2 1 1,5\n", {}, "',' or ' '.*sep"),
        ("from to\n1 2 0.5\n2 3 0.5\n3 1 1\n", {}, "line 2 has 3 cells"),
        ("id,a,b\n0,1,2\n", {}, "source and target"),
        ("#a #b\nc #a\n", {}, "line 1.*comment or data"),
        ("%%MatrixMarket matrix\n2 2 1\n1 2 5\n", {"weights": True}, "mmread"),
        ("# only this\n", {}, "no rows"),
        ("source,target\n", {}, "no rows"),
        ("1\n2\n", {}, "line 1 has no source and target"),
        ("# c\n1 2\n\n3\n4 5\n", {}, "line 4 has 1 cell"),
        (MANY + "# c\n\n1 2 3\n", {}, "line 403 has 3 cells"),
        (MANY + "1", {}, "line 401 has 1 cell"),
        (MANY + '"1" \x1f2', {}, "not text"),
        (MANY.replace(" ", ",") + "1,,2", {}, "line 401 has 3 cells"),
        (MANY.replace("\n", "\r") + "1", {}, "line 401 has 1 cell"),
        (MANY.encode() * 9 + b"1 \xe9", {}, "encoding"),
        ("1,2\n,3\n", {}, "line 2 lacks a node"),
        ("from,to\n1,2\nfrom,to\n2,1\n", {}, "line 3 repeats the header"),
        ('1,2\n1,"3\n2,3\n', {}, "line 2 opens a quote"),
        *(
            (f"u,v,weight\n1,2,1\n2,1,{bad}\n", {}, f"line 3 has the weight '{bad}'")
            for bad in ("", "heavy", "-2", "nan", "inf")
        ),
        ("u;v;weight\n1;2;1,234\n", {}, "decimal"),
        ("1 2\n", {"weights": True}, "no column of weights"),
        ("1 2\n", {"weights": 1}, "holds nodes"),
        ("1 2\n", {"source": 1}, "both"),
        ("1 2\n", {"source": 1, "target": -1}, "same column"),
    ],
)
def test_refusals(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


def test_words_above_numbers_are_nodes_if_they_recur(read):
    assert read("x y\n2 3\n3 x\n") == [("x", "y"), ("2", "3"), ("3", "x")]


def test_options_settle_doubts(read):
    assert read("user,friend\nann,bo\n", header=True) == [("ann", "bo")]
    assert read("a,b\nc,d\n", header=False) == [("a", "b"), ("c", "d")]
    assert read("#a #b\nc #a\n", comments=False) == [("#a", "#b"), ("c", "#a")]
    assert read("#a #b\nc #a\n", comments=True) == [("c", "#a")]
    assert read("u;v;weight\n1;2;1,234\n", decimal=",") == [(1, 2, 1.234)]


def test_a_gzip_file_that_is_cut_short(tmp_path):
    text = "".join(f"{node} {node + 1}\n" for node in range(50_000))
    (tmp_path / "cut.gz").write_bytes(gzip.compress(text.encode())[:-100])
    with pytest.raises(OSError, match="cannot be read to its end"):
        ta.read_edges(tmp_path / "cut.gz")


NODES = st.integers(-3, 2**40) | st.sampled_from(["007", "NA", "x"])


@given(st.lists(st.tuples(NODES, NODES) | st.none(), max_size=60), st.sampled_from(" \t,"))
def test_blocks_join_up_and_lines_keep_their_numbers(read, more, sep):
    lines = [*[(1, 2)] * 40, *[None] * 40, *more]
    text = "".join("# note\n" if e is None else f"{e[0]}{sep}{e[1]}\r\n" for e in lines)
    edges = [edge for edge in lines if edge]
    if any(isinstance(node, str) for edge in edges for node in edge):
        edges = [(str(a), str(b)) for a, b in edges]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "_BLOCK_CHARACTERS", 64)
        patch.setattr(id_column, "_FEWEST_TO_ENCODE", 8)
        assert read(text, allow_text=True) == edges
        with pytest.raises(ValueError, match=f"line {len(lines) + 301} has 1 cell"):
            read(text + f"1{sep}2\n" * 300 + "5\n")
