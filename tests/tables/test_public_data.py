"""Real files, with no options. The figures are those that their publishers give."""

from datetime import date, time

import pytest

from steepest.tables import load_table

SHAPES = {
    "tabular/california_housing.csv.gz": (20_640, 10),
    "tabular/winequality-white.csv": (4898, 12),
    "tabular/penguins-raw.csv": (344, 17),
    "tabular/shuttle_multiclass.csv.gz": (58_000, 10),
    "tabular/yeast_multilabel.csv.gz": (2417, 117),
    "tabular/flights.parquet": (336_776, 19),
    "anomaly/mammography.csv.gz": (11_183, 7),
    "ratings/ml-latest-small/ratings.csv.gz": (100_836, 4),
}


@pytest.mark.parametrize("name", SHAPES)
def test_no_false_alarm(shared_data, name):
    table = load_table(shared_data / name)
    assert table.frame.shape == SHAPES[name]
    assert not table.marked
    assert not [column for column in table.schema if column.kind == "id"]


def test_air_quality(shared_data):
    table = load_table(shared_data / "tabular/AirQualityUCI.csv")
    assert table.frame.shape == (9357, 15)
    assert table.frame.row(0)[:3] == (date(2004, 3, 10), time(18), 2.6)
    assert len(table.marked) == 13
    assert round(table.marked["NMHC(GT)"] / 9357, 2) == 0.9


def test_ames(shared_data):
    table = load_table(shared_data / "tabular/AmesHousing.tsv")
    assert table.schema.features == table.schema.names[2:]
    assert table.frame.select("MS SubClass", "Alley").row(0) == ("020", "NA")
    assert not table.marked


def test_adult(shared_data):
    train = load_table(shared_data / "tabular/adult.data.gz")
    test = load_table(shared_data / "tabular/adult.test.gz", train.schema)
    assert (train.frame.shape, test.frame.shape) == ((32_561, 15), (16_281, 15))
    assert (train.marked, train.schema["column_11"].pile_ups) == ({}, (99999,))
    assert set(test.frame["column_15"]) == {"<=50K", ">50K"}


def test_bank_and_jester(shared_data):
    bank = load_table(shared_data / "tabular/bank-additional.csv")
    assert (bank.marked, bank.schema["pdays"].pile_ups) == ({}, (999,))
    ratings = load_table(shared_data / "ratings/jester/jester-data-1.csv.gz", echo=False).frame
    assert sum(ratings.drop("column_1").count().row(0)) == 1_810_455
