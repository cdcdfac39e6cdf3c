import csv
import gzip
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tenalgos as ta
from tenalgos.io import blocks, id_column

SHOP = [["milk", "rye bread"], ["milk"], ["jam", "milk", "tea"]]
LISTS = "milk,rye bread\nmilk\njam,milk,tea\n"
ORDERS = "3,jam\n1,milk\n2,milk\n3,milk\n1,rye bread\n3,tea\n"
FLAGS = "jam,milk,rye bread,tea\n0,1,1,0\n0,1,0,0\n1,1,0,1\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baskets")

    def read(text, name="baskets.txt", **options):
        data = text.encode() if isinstance(text, str) else text
        (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return [sorted(basket) for basket in ta.read_baskets(folder / name, **options)]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1 2 3 \n2 \n30 2 \n",
        "1\t2  3\r\n\r\n 2\r\n2\t30",
        "# made by hand\n1 2 3\n#2 7\n2\n% the last\n2 30\n",
        "1,2.0,3.0\n2,,\n2,30.0,\n",
        "1,2,3\n2,,\n2,30,\n",
        "Item 1,Item 2,Item 3\n1,2,3\n2,,\n2,30,\n",
    ],
)
@pytest.mark.parametrize("name", ["baskets.dat", "baskets.dat.gz"])
def test_numbered_items(read, text, name):
    assert read(text, name) == [[1, 2, 3], [2], [2, 30]]


@pytest.mark.parametrize(
    "text",
    [
        LISTS,
        LISTS.replace(",", ";"),
        LISTS.replace(",", "\t"),
        LISTS.replace(",", " , "),
        LISTS.replace("\n", ",\r"),
        "\ufeffmilk,rye bread,\r\nmilk,,\r\n,,\r\njam,milk,tea\r\n",
        '"milk","rye bread",NA\n"milk",NA,NA\n"jam", "milk","tea"\n',
        'milk "rye bread"\nmilk\njam  milk tea\n',
        "sep=,\n" + LISTS,
        "Sales\n\nItem 1,Item 2,Item 3\n" + LISTS,
        "0,1,2\nmilk,rye bread,\nmilk,,\njam,milk,tea\n",
        ",0,1,2\n0,milk,rye bread,\n1,milk,,\n2,jam,milk,tea\n",
        "TID,item1,item2,item3\nT1,milk,rye bread\nT2,milk\nT3,jam,milk,tea\n",
        "Item(s),Item 1,Item 2,Item 3\n2,milk,rye bread,\n1,milk,,\n3,jam,milk,tea\n",
        "order_id,product\n" + ORDERS,
        "Sales;\nInvoice No;ITEM;\n" + ORDERS.replace(",", ";").replace("\n", ";\n"),
        "Item,qty,Order\njam,1,3\nmilk,2,1\nmilk,1,2\nmilk,1,3\nrye bread,1,1\ntea,9,3\n,1,3\n",
        LISTS.replace(" ", "\u00a0"),
        "Sales in May\n\n" + LISTS,
        "milk,rye bread,None\nmilk,None,None\njam,milk,tea\n",
        '"milk,rye bread"\n"milk"\n"jam, milk, tea"\n',
        'Products\n"milk,rye bread"\nmilk\n"jam,milk,tea"\n',
        'TID,Items\n1,"milk,rye bread"\n2,milk\n3,"jam,milk,tea"\n',
        "Order\tDay\tItem\n1\tMon\tmilk, rye bread\n2\tMon\tmilk\n3\tTue\tjam, milk, tea\n",
        "TID,Items\n1,milk,rye bread\n2,milk\n3,jam,milk,tea\n",
        "{milk,rye bread}\n{milk}\n{jam,milk,tea}\n",
        "".join(f"{basket}\n" for basket in SHOP),
        pd.DataFrame({"items": SHOP}).to_csv(),
        "Keys,,Values\norder,item,n\n" + ORDERS.replace("\n", ",1\n"),
        FLAGS,
        FLAGS.replace("0", "False").replace("1", "True"),
        FLAGS.replace("0", "").replace("1", "x"),
        ",jam,milk,rye bread,tea\n0,0,1,1,0\n1,0,1,0,0\n2,1,1,0,1\n",
    ],
)
def test_the_same_baskets_as_people_save_them(read, text):
    assert read(text) == SHOP


@pytest.mark.parametrize(
    ("text", "doubt", "options"),
    [
        (ORDERS, "basket of 2 or an order and an item.*form=", {"form": "orders"}),
        (ORDERS.replace("\n", ",1\n"), "basket of 3.*order and item", {"order": 0, "item": 1}),
        ("who,what\n" + ORDERS, "order and item", {"order": "WHO", "item": "what"}),
        ("bought,with,and\n" + LISTS, "line 1.*header or data", {"header": True}),
        ("Sales in May\n" + LISTS, "line 1.*header or data", {"header": True}),
        ("#sales\n" + LISTS, "line 1.*comment or data", {"comments": True}),
        ("who,jam,milk,rye bread,tea\nA,0,1,1,0\nB,0,1,0,0\nC,1,1,0,1\n", "line 2", {"order": 0}),
    ],
)
def test_doubt_names_the_option_that_settles_it(read, text, doubt, options):
    with pytest.raises(ValueError, match=doubt):
        read(text)
    assert read(text, **options) == SHOP


def test_a_comma_within_an_item_stays_if_orders_span_lines(read):
    assert read('order,item\n1,"a,b"\n1,c\n') == [["a,b", "c"]]


def test_a_word_that_only_ends_the_rows_of_a_table_is_padding(read):
    assert read("a,b,c\na,b,NA\n") == [["a", "b", "c"], ["a", "b"]]
    assert read("a,NA,c\na,b,NA\n") == [["NA", "a", "c"], ["NA", "a", "b"]]


@pytest.mark.parametrize("n_lines", [2, 3, 7])
def test_cells_that_span_lines(read, monkeypatch, n_lines):
    monkeypatch.setattr(blocks, "_BLOCK_CHARACTERS", 256)
    note = '"' + "\n".join(["#1; 2,3", "", 'say ""hi""', *"abcd"][:n_lines]) + '"'
    text = "order,note,item\n" + "".join(f'{n // 2},{note},"i\n{n % 2}"\n' for n in range(200))
    assert read(text) == [["i 0", "i 1"]] * 100
    with pytest.raises(ValueError, match=f"line {200 * (n_lines + 1) + 2} has 1 cell"):
        read(text + "7\n")


def test_baskets_of_two(read):
    assert read("1 2\n2 3\n", form="lists") == [[1, 2], [2, 3]]


def test_numbered_baskets_of_one_length(read):
    assert read("3 1 2\n9 4 1\n2 8 3\n") == [[1, 2, 3], [1, 4, 9], [2, 3, 8]]
    with pytest.raises(ValueError, match="order and an item"):
        read("1 1 7\n1 1 9\n1 1 4\n2 2 7\n2 2 5\n")


def test_a_first_line_that_counts_from_zero(read):
    assert read("0 1 2\n3 4 5\n") == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(ValueError, match="header or data"):
        read("0,1,2\n3,4,5\n4,,\n")


def test_items_named_like_columns_are_not_dropped_as_a_header(read):
    with pytest.raises(ValueError, match="header or data"):
        read("item1,item2,item3\nitem7,item9\n")


def test_flags_without_a_header(read):
    with pytest.raises(ValueError, match="flags or items"):
        read("0,1,1\n0,0,0\n1,0,1\n")
    assert read("0,1,1\n0,0,0\n1,0,1\n", form="flags") == [[1, 2], [], [0, 2]]
    assert read("0,1,2\n0,1,1\n0,0,0\n1,0,1\n") == [[1, 2], [], [0, 2]]


@pytest.mark.parametrize(
    "text", ["1,5,7\n2,5\n3,7,8,9\n4,5,6,7,8\n", "2,5,7\n1,5\n3,7,8,9\n4,5,6,7,8\n"]
)
def test_leading_counts_do_not_pass_for_items(read, text):
    with pytest.raises(ValueError, match="order=0"):
        read(text)
    assert read(text, order=0) == [[5, 7], [5], [7, 8, 9], [5, 6, 7, 8]]


def test_ids_stay_as_written(read):
    assert read("7 007 NA\n7\n") == [["007", "7", "NA"], ["7"]]
    assert read(f"5 {2**32 + 5} -1\n5\n") == [[-1, 5, 2**32 + 5], [5]]
    assert read("#a,#b\n#b\n", comments=False) == [["#a", "#b"], ["#b"]]
    assert read("order,item\n7,a\n007,a\n7,a\n") == [["a"], ["a"]]


def test_orders_of_one_line_each_are_warned_of(read):
    with pytest.warns(UserWarning, match="no two lines"):
        assert read("order,item\n1,b\n2,a\n") == [["b"], ["a"]]


@pytest.mark.parametrize("other", ["Rye Bread", "rye bread."])
def test_items_spelt_alike_stay_apart_with_a_warning(read, other):
    with pytest.warns(UserWarning, match="spelt alike.*'rye bread' and"):
        assert read(f"{LISTS}{other}\n") == [*SHOP, [other]]


def test_an_order_without_items_is_an_empty_basket(read):
    assert read("order,item\n1,a\n2,\n3,a\n3,\n") == [["a"], [], ["a"]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no rows"),
        ("# nothing\n\n", {}, "no rows"),
        ("order,item\n1,a\n\n2,b,c\n", {}, "line 4 has 3 cells"),
        ("order,item\n1,a\n2,b\n3\n", {}, "line 4 has 1 cell"),
        ("order,item\n1,a\n,b\n", {}, "line 3 has no order"),
        ("order,item\n1,a\norder,item\n2,b\n", {}, "line 3 repeats the header"),
        ('a,b\na\n"c,a\nd\n"a",b\n', {}, "line 3 opens a quote"),
        ("a,b,c\n0,1,1\n1,2,0\n", {}, "form="),
        ("a,b,c\n0,1,1\n1,2,0\n", {"form": "flags"}, "line 3 has '2' among flags"),
        (FLAGS + "1,0,0,1\n" * 9 + "The end\n", {}, "line 14 has 1 cell"),
        ("a,b,a\n0,1,1\n1,1,0\n", {}, "2 columns named 'a'"),
        ("order,item\n1,a\n", {"order": "order", "item": "iten"}, "no column 'iten'.*item"),
        ("a,b,c\n1,x,z\n", {"form": "orders"}, "order and item"),
        (LISTS, {"form": "long"}, "choose from 'lists'"),
        (LISTS, {"form": "flags", "item": 1}, "item names"),
        ("1 2 3\n2 3\n" * 200 + "4,5x\n", {}, "line 401 has '4,5x' among ids.*allow_text"),
        ("order,item\n" + "1,a\n1,NA\n2,b\n" * 9 + "NA,a\n", {}, "line 29 has 'NA' among"),
        ("items\n" + '"[1, 2]"\n' * 20 + '"[2, ?x]"\n', {}, "line 22 has '.x' among"),
        ("T1: a b\nT2: a\nT3: b\nT4: a c\n", {}, "order=0"),
        (b"PK", {"name": "b.xlsx"}, "xlsx file is not read here; save it as CSV"),
        (LISTS, {"sep": ", "}, "one character"),
        ("milk\nmilk tea\n", {"name": "b.csv"}, "',' or ' '.*sep"),
        ("a;b,c\na,b\na;b;c\nb\n", {}, "';' or ','.*sep"),
        ("café,tea\ntea\n".encode("cp1252"), {}, "encoding"),
        (LISTS.encode("utf-16-le"), {}, "encoding"),
    ],
)
def test_refusals(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encodings(read, encoding):
    assert read("café,tea\ntea\n".encode(encoding), encoding=encoding) == [["café", "tea"], ["tea"]]


ITEMS = st.sampled_from(["1", "20", "020", "-3", "a", "b c", "d,e", '5" nail', "é", "NA"])


@given(st.lists(st.lists(ITEMS, min_size=1, max_size=4, unique=True), max_size=60))
def test_blocks_join_up(read, baskets):
    baskets = [*[["1", "20", "3"], ["1"]] * 20, *baskets, ["z"]]
    lists = io.StringIO()
    csv.writer(lists).writerows(baskets)
    rows = pd.Series(baskets).explode().sample(frac=1, random_state=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "_BLOCK_CHARACTERS", 64)
        patch.setattr(id_column, "_FEWEST_TO_ENCODE", 8)
        expected = [sorted(basket) for basket in baskets]
        assert read(lists.getvalue(), allow_text=True) == expected
        assert read(rows.rename_axis("order").rename("item").to_csv(), allow_text=True) == expected
