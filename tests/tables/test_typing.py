"""What cells mean, and what each column is good for."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from steepest import SteepestError
from steepest.tables import TableEncoder, load_table, read_table

JAN31, FEB1 = date(2024, 1, 31), date(2024, 2, 1)


def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "2,000", "7"], [1234.5, 2000, 7]),
        (["1.234,5", "2.000", "7"], [1234.5, 2000, 7]),
        (["1,234", "0,5", "-3"], [1.234, 0.5, -3]),
        (["1,234", "1,000,000", "12,34,567"], [1234, 1_000_000, 1_234_567]),
        (["1.234", "5.678", "9"], [1.234, 5.678, 9]),
        (["1\u00a0234,5", "1'000", "−2"], [1234.5, 1000, -2]),
        (["$1,200.50", "($3.00)", "-$4"], [1200.5, -3, -4]),
        (["12,5 €", "3 €", "1.000 €"], [12.5, 3, 1000]),
        (["12%", "0.5%", "-50%"], [0.12, 0.005, -0.5]),
        (["1.5kg", "2 kg", "3"], [1.5, 2, 3]),
        (["1e3", " 2 ", "３", "n/a", "#DIV/0!", "-"], [1000, 2, 3, None, None, None]),
        (["0150", "2750", "0007"], ["0150", "2750", "0007"]),
        (["12345678901234567890", "12345678901234567891", "1"],) * 2,
        (["1", "2", "3", "4+"] * 3,) * 2,
        (["3G", "4G", "5G"],) * 2,
        (["1.2 k", "900", "3 k"], [1200, 900, 3000]),
        (["$1.5M", "$250K", "$900"], [1_500_000, 250_000, 900]),
        (["1.2万", "5000", "3亿"], [12_000, 5000, 300_000_000]),
        (["3M", "6M", "12"],) * 2,
        ([" $ (1,234.50)", " $ -   ", "$ 7.00 "], [-1234.5, 0, 7]),
        (["1,200.00 CR", "35.10 DR", "4.00Dr"], [1200, -35.1, -4]),
        (["(3,50) €", "12,- €", "1.200,00-"], [-3.5, 12, -1200]),
        (["12.5*", "7 [1]", "3†"], [12.5, 7, 3]),
        (["1 year", "2.5 years", "7 Years"], [1, 2.5, 7]),
        (["70.5 KG", "80kg", "65Kg"], [70.5, 80, 65]),
        (["12%", "15", "7.5 %"], [0.12, 0.15, 0.075]),
        (["12", "15", "7.5 %"], [12, 15, 7.5]),
        (["2 kg", "500 g", "1.5 kg", "1 lb"], [2, 0.5, 1.5, 0.45359237]),
        (["3 MW", "800 mW", "2.5 MW"], [3, 8e-7, 2.5]),
        (["<0.5", "0.7", "1.25", ">10", "3"], [0.25, 0.7, 1.25, 10, 3]),
        (["32B", "34B", "3M"] * 4,) * 2,
        (["1.5k", "12k", "30k"], [1500, 12_000, 30_000]),
        (["300 K", "77.5 K", "4 K"], [300, 77.5, 4]),
        ([*map(str, range(7, 90)), "12B"], [*range(7, 90), None]),
        (["Mbps", "MBps", "Gbps"],) * 2,
        (["236000000000000000", "12000000000000000"], [236 * 10**15, 12 * 10**15]),
        (["<=50K", ">50K"] * 4,) * 2,
        (["30:00:00", "5:30:00", "0:00:30"], [108_000, 19_800, 30]),
        (["401.1", "401.10", "250.0"] * 6,) * 2,
        (["12E3", "45E10", "1207"],) * 2,
        (["12%", "0.15", "7.5 %"], [0.12, 0.15, 0.075]),
        (["1", ".", ".a", "2.5"], [1, None, None, 2.5]),
        (["Yes", "Yes", "yes", "YES ", "Y", "No", "No", "n"], ["Yes"] * 5 + ["No"] * 3),
        (["M", "M", "m", "F", "F", "f", "female"], ["M"] * 3 + ["F"] * 4),
        (
            ["El Paso", "El Paso", "EL  PASO", "Type 1", "Type 1", "type 1"],
            ["El Paso"] * 3 + ["Type 1"] * 3,
        ),
        (["Watt", "Watt", "WATT", "mW", "MW", "Volt"], ["Watt"] * 3 + ["mW", "MW", "Volt"]),
        (["US"] * 9 + ["us", "DE"],) * 2,
        (["AAA", "Aaa", "BBB", "Baa"],) * 2,
        (["a", "A", "b", "B", "m", "M", "n", "N"],) * 2,
        (["45322", "2024-02-01", "45323"], [JAN31, FEB1, FEB1]),
        (["2024Q1", "Q2 2024", "2024m2"], [date(2024, 1, 1), date(2024, 4, 1), FEB1]),
        (["31/01/55", "31/01/24", "31jan2024"], [date(1955, 1, 31), JAN31, JAN31]),
        (["1.2.10", "1.3.11", "2.1.10"],) * 2,
        (["TRUE", "false", "NA"], [True, False, None]),
        (["Male", "Male", "male ", "MALE", "Aa", "aa"], ["Male"] * 4 + ["Aa", "aa"]),
        (["31/01/2024", "01/02/2024", "NA"], [JAN31, FEB1, None]),
        (["1/31/2024", "2/1/2024", ""], [JAN31, FEB1, None]),
        (["01.02.2024", "03.02.2024", ""], [FEB1, date(2024, 2, 3), None]),
        (["31 Jan 2024", "Feb 1st, 2024", "31-JAN-24"], [JAN31, FEB1, JAN31]),
        (["2024年1月31日", "2024/2/1", "2024-02"], [JAN31, FEB1, FEB1]),
        (["2024-01-31 00:00:00"] * 2 + ["2024-02-01 00:00:00"], [JAN31, JAN31, FEB1]),
        (
            ["1/31/2024 1:05 PM", "2/1/2024", ""],
            [datetime(2024, 1, 31, 13, 5), datetime(2024, 2, 1), None],
        ),
        (
            ["2024-01-31T10:00:00.5+02:00", "2024-01-31T08:00:00.5Z", ""],
            [datetime(2024, 1, 31, 8, 0, 0, 500_000, UTC)] * 2 + [None],
        ),
        (["Jan-24", "31. Januar 2024", "1 févr. 2024"], [date(2024, 1, 1), JAN31, FEB1]),
        (
            ["31JAN2024:10:00:00", "2024/01/31 10:00:00 AM EST", "Jan 31, 2024 at 10:00"],
            [datetime(2024, 1, 31, 10)] * 3,
        ),
        (["2024/01/31 9:00:00 AM GMT+1"] * 3, [datetime(2024, 1, 31, 8, tzinfo=UTC)] * 3),
        (["18.00.00", "7:30", "12:15 am"], [time(18), time(7, 30), time(0, 15)]),
    ],
)
def test_spellings(column, cells, values):
    assert column(*cells) == values


def test_a_doubtful_number_needs_the_file_or_an_option(column, load):
    with pytest.raises(SteepestError, match=r"'value'.*'1,234'.*`decimal`"):
        column("1,234", "5,678", "12")
    assert column("1,234", "5,678", "12", decimal=".") == [1234, 5678, 12]
    assert column("1,234", "5,678", "12", decimal=",") == [1.234, 5.678, 12]
    assert load('a,b\n"1,234",0.5\n').frame["a"][0] == 1234
    assert load("a;b;c\n1,234;0,5;1.234\n").frame.row(0) == (1.234, 0.5, 1234)
    with pytest.raises(SteepestError, match="`decimal`"):
        load("a;b\n1.234;x\n")


def test_a_doubtful_date_needs_the_file_or_an_option(column, load):
    cells = "01/02/2024", "03/04/2024", "05/05/2024"
    with pytest.raises(SteepestError, match=r"'value'.*'01/02/2024'.*`date_order`"):
        column(*cells)
    assert column(*cells, date_order="dmy")[0] == FEB1
    assert column(*cells, date_order="mdy")[0] == date(2024, 1, 2)
    assert load("a,b\n01/02/2024,31/01/2024\n").frame["a"][0] == FEB1
    with pytest.raises(SteepestError, match="ymd"):
        column("24/01/31", "24/02/01", "24/03/15")
    with pytest.raises(SteepestError, match="mixes"):
        column("31/01/2024", "01/31/2024", "01/01/2024")


def test_a_column_that_is_not_used_stops_nothing(saved):
    path = saved('a,b,c\n"1,234",inf,1\n"2,345",3,2\n')
    assert load_table(path, drop=["a", "b"]).frame["a"][0] == "1,234"
    assert load_table(path, use=["c"]).frame["c"].to_list() == [1, 2]
    with pytest.raises(SteepestError, match="'b' is infinite"):
        load_table(path, drop=["a"])


def test_infinities(column):
    with pytest.raises(SteepestError, match=r"'value' is infinite.*row 2\b.*`missing=..inf"):
        column("1.5", "-inf", "2")
    assert column("1.5", "-inf", "Infinity", missing="inf") == [1.5, None, None]
    with pytest.raises(SteepestError, match="infinite"):
        read_table(pd.DataFrame({"a": [1, np.inf, -np.inf]}))


def test_numbers_named_as_dates(load):
    assert load("order_date,date,n\n20240131,45322,45322\n20240201,45323,9\n").frame.row(0) == (
        JAN31,
        JAN31,
        45322,
    )
    frame = load(
        "joined,created_at,salary,sent\n45322,45322.5,45322,12000\n45323,45323,45323,15000\n"
    ).frame
    assert frame.row(0) == (JAN31, datetime(2024, 1, 31, 12), 45322, 12000)
    assert load("t,n\n1706659200,1\n", types={"t": "date"}).frame["t"][0] == JAN31


def test_stray_words_among_numbers_are_missing_and_reported():
    cells = [f"{value:.2f}" for value in rng().normal(50, 9, 1000)] + ["refused", "about 40"]
    table = load_table({"weight": cells})
    assert table.schema["weight"].kind == "number"
    assert table.frame["weight"].null_count() == 2
    assert "'refused'" in table.notes[0].message
    assert read_table({"weight": cells}, types={"weight": "category"})["weight"][-1] == "about 40"


def test_codes_among_numbers_keep_their_text():
    cells = [str(85000 + at % 200) for at in range(1000)] + ["85123A", "85123B", "85124C"]
    assert read_table({"stock": cells})["stock"].to_list() == cells


def test_na_is_a_level_whatever_the_numbers_use(load):
    text = "alley,area\nNA,NA\nNone,2\nPave,\n,4\n?,5\n"
    assert load(text).frame["alley"].to_list() == ["NA", "None", "Pave", None, None]
    assert load(text, missing={"alley": "NA"}).frame["alley"].null_count() == 3
    assert load(text, keep=["?"]).frame["alley"].null_count() == 1


SENSOR = rng().normal(1000, 200, 2000).round()
SCALE = np.arange(2000) % 5 + 1


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("passenger", np.arange(1, 201), "id"),
        ("Unnamed: 0", rng().permutation(900)[:200], "id"),
        ("customerID", rng().permutation(10**4)[:200], "id"),
        ("编号", np.arange(500, 700), "id"),
        ("ref", [f"A-{at}" for at in range(200)], "id"),
        ("userId", np.arange(200) // 4, "number"),
        ("price_index", rng().integers(1000, 900_000, 200), "number"),
        ("invoice_no", rng().permutation(300)[:200], "id"),
        ("salary_per_month", rng().integers(31_000, 46_000, 200), "number"),
        ("sales_to_date", rng().integers(31_000, 46_000, 200), "number"),
        ("anything", 20240101 + rng().integers(0, 28, 200), "date"),
        ("date", rng().integers(20_000_000, 20_300_000, 200), "number"),
        ("order", [f"it broke after {at} days" for at in range(200)], "text"),
        ("year", np.arange(1821, 2021), "number"),
        ("season", np.arange(1821, 2021), "number"),
        ("day", np.arange(200), "number"),
        ("height", np.sort(SENSOR[:200]) + np.arange(200), "number"),
        ("paid", rng().permutation(10**5)[:200], "number"),
        ("logged", np.arange(200) + 1_700_000_000, "number"),
        ("logged", [f"2024-01-01 10:{at // 60:02}:{at % 60:02}" for at in range(200)], "date"),
        ("town", [f"New Town {at % 40}" for at in range(200)], "category"),
        ("review", [f"it broke after {at} days" for at in range(200)], "text"),
        ("评论", [f"用了{at}天就坏了，很失望" for at in range(200)], "text"),
        ("genres", [f"Comedy|G{at % 30}" for at in range(200)], "text"),
        ("site", ["A"] * 200, "constant"),
        ("empty", [None] * 200, "constant"),
        ("ticked", ["x", None] * 100, "category"),
    ],
)
def test_kinds(name, values, kind):
    assert load_table({name: values, "u": SENSOR[:200], "v": SCALE[:200]}).schema[name].kind == kind


def test_the_only_input_is_no_id():
    assert load_table({"hours": np.arange(1, 50), "score": SENSOR[:49]}).schema.features == [
        "hours",
        "score",
    ]


def test_frames_are_typed_as_files_are(examples):
    path = examples / "penguins.csv"
    for frame in (
        pd.read_csv(path),
        pd.read_csv(path, dtype=str),
        pd.read_csv(path, dtype_backend="pyarrow"),
        pl.read_csv(path),
    ):
        assert_frame_equal(read_table(frame, missing="NA"), read_table(path, missing="NA"))


@pytest.mark.parametrize("repeats", [1, 400])
def test_pandas_extension_types(repeats):
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None, 3], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "level": pd.Categorical([10, None, 20]),
            "word": pd.array(["a", None, "b"], "string[pyarrow]"),
            "mixed": [1.5, pd.NA, "2"],
            "at": pd.to_datetime(["2024-01-31 09:00+01:00", None, "2024-02-01 09:00+01:00"]),
            7: pd.to_timedelta([60, None, 90], "s"),
        }
    )
    typed = read_table(pd.concat([frame] * repeats))
    assert typed.row(0) == (1, True, "10", "a", 1.5, datetime(2024, 1, 31, 8, tzinfo=UTC), 60)
    assert typed.row(1) == (None,) * 7


def test_the_last_rows_count_as_much_as_the_first():
    late = np.arange(2000) >= 1900
    schema = load_table(
        {
            "sensor": np.where(late, -999, SENSOR),
            "code": np.where(late, "0150", "2750"),
            "size": np.where(late, "0,5", "1,234"),
            "day": np.where(late, "31/01/2024", "01/02/2024"),
        }
    ).schema
    assert (schema["sensor"].markers, schema["code"].holds) == ((-999,), "label")
    assert (schema["size"].decimal, schema["day"].date_order) == (",", "dmy")


@pytest.mark.parametrize(
    ("cells", "argument", "option"),
    [
        (["1,234", "5,678"], "`decimal` ','", "--decimal ','"),
        (["01/02/2024", "03/04/2024"], "`date_order` dmy or mdy", "--date-order dmy or mdy"),
        (["31/01/2024", "01/31/2024"], '`types={"x": "category"}`', "--type 'x=category'"),
        ([1.5, np.inf], '`missing=["inf"]`', "--missing inf"),
    ],
)
def test_an_error_names_the_argument_and_its_note_the_option(cells, argument, option):
    with pytest.raises(SteepestError) as refusal:
        load_table({"x": cells})
    [note] = load_table({"x": cells}, use=()).notes
    assert argument in str(refusal.value) and "--" not in str(refusal.value)
    assert option in note.message and "`" not in note.message


@pytest.mark.parametrize(
    ("cells", "units"),
    [
        (["100k", "2m", "3m"], "'m', 'k'"),
        (["5 mg/dL", "6 mg/dL", "1 mmol/L"], "'mg/dL'"),
        (["$5", "$1.2k", "¥900"], r"'\$', '¥'"),
        (["20 °C", "31 °C", "70 °F"], "'°C', '°F'"),
    ],
)
def test_units_with_no_certain_factor_are_not_pooled(column, cells, units):
    with pytest.raises(SteepestError, match=f"'value' mixes {units}"):
        column(*cells)


def test_one_slip_settles_nothing(load):
    salaries = [f"{value:,}" for value in rng().integers(20_000, 900_000, 300)]
    with pytest.raises(SteepestError, match="'pay' is ambiguous"):
        load_table({"pay": [*salaries, "45,30"]})
    table = load_table({"pay": [*salaries, "45,30", "1,200,000"]})
    assert table.frame["pay"][0] == int(salaries[0].replace(",", ""))
    assert "stray-cells" in [note.code for note in table.notes]
    assert load("a,b\n" + "1.234,7\n" * 50 + '2.345,"7,5"\n').frame.row(0) == (1.234, 7)


@pytest.mark.parametrize(
    "years",
    [
        range(-82, -20),
        range(-95, 1, 5),
        range(-102, -21),
        range(-3, 9),
        range(2, 8),
        [-80, -10, -5, 0],
    ],
    ids=["births", "all ages", "over 100", "due", "expiries", "one old"],
)
def test_two_digit_years_stay_together_and_are_past_if_they_can_be(years):
    years = [date.today().year + offset for offset in years]
    table = load_table({"day": [f"15 Mar {year % 100:02}" for year in years]})
    assert table.frame["day"].dt.year().to_list() == years
    alone = read_table({"day": [f"15 Mar {years[0] % 100:02}"]}, table.schema)
    assert alone.item().year == years[0]


def test_long_ids_and_binary_keys_stay_distinct():
    ids = [Decimal(1234567890123456700 + at % 50) for at in range(200)]
    keys = [(1000 + at).to_bytes(4, "big") for at in range(200)]
    table = load_table(pl.DataFrame({"user": pl.Series(ids, dtype=pl.Decimal(38, 0)), "k": keys}))
    assert table.frame["k"].n_unique() == 200
    assert len(np.unique(TableEncoder().fit_transform(table.features))) == 50


def test_an_index_of_dates_is_a_column():
    frame = pd.DataFrame({"a": [3, 1, 2]}, pd.date_range("2024-01-31", periods=3, name="day"))
    assert_frame_equal(read_table(frame), read_table(frame.reset_index()))
    assert read_table(frame.set_axis(["x", "y", "z"])).columns == ["a"]


def test_a_true_number_has_no_decimal_mark_to_settle():
    assert read_table({"v": [1.234, 2.345, "3,5"]})["v"].to_list() == [1.234, 2.345, 3.5]


def test_a_stray_changes_no_kind():
    days = [*(20240101 + rng().integers(0, 28, 200)), 99999999]
    frame = read_table({"day": np.array(days), "n": [*map(str, rng().integers(0, 99, 200)), "12%"]})
    assert (frame["day"].dtype, frame.row(-1)) == (pl.Date, (None, 12))
    assert read_table({"day": [*map(str, days[:-1]), "$5"]})["day"].dtype == pl.Date


def test_the_end_of_time_with_an_offset():
    frame = read_table({"until": ["2024-01-04 10:00:00-05:00", "9999-12-31 23:59:59-05:00"]})
    assert frame["until"][-1].year == 9999


def test_a_limit_may_be_named_as_missing(column):
    assert column("<0.5", "0.5", "1.25", "3", "7", missing="<0.5") == [None, 0.5, 1.25, 3, 7]
