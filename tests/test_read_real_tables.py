"""The public tables, untouched, against pandas with the options that each of them needs."""

import csv

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tenalgos import read_table

pytestmark = pytest.mark.real_data

BARE = {"header": None, "skipinitialspace": True, "na_values": "?"}
OPTIONS = {
    "adult/adult.data": BARE,
    "adult/adult.test": BARE | {"skiprows": 1},
    "tabular/iris.csv": {},
    "tabular/agaricus-lepiota.data": BARE,
    "tabular/letter-recognition.data": BARE,
    "tabular/mnist_5k.csv.gz": BARE,
    "tabular/housing.csv.gz": {},
    "tabular/abalone.csv": BARE,
}


@pytest.mark.parametrize("name", OPTIONS)
def test_tables(data, name):
    assert_frame_equal(read_table(data / name), pd.read_csv(data / name, **OPTIONS[name]))


def test_messages_keep_their_bare_quotes(data):
    path = data / "text/SMSSpamCollection"
    expected = pd.read_csv(path, sep="\t", header=None, quoting=csv.QUOTE_NONE)
    expected[1] = expected[1].str.strip().str.replace("\u00a0", " ")
    assert len(expected) == 5574
    assert_frame_equal(read_table(path), expected)
