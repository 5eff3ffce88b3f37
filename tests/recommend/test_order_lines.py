from datetime import date

import numpy as np
import polars as pl
import pytest

import steepest
from steepest import SteepestError
from steepest.jobs.recommend.reading import read_interactions
from steepest.jobs.recommend.side_tables import item_metadata, read_side_tables
from steepest.jobs.recommend.summary import InteractionColumns
from steepest.recommend.ids import IdMap
from steepest.tables import ReadOptions

LINES = """\
InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country
1,A1,Red mug,6,2024-01-02,2.5,17,France
1,B2,Tea towel,2,2024-01-02,1.5,17,France
2,A1,Red mug,1,2024-01-03,2.5,,France
3,A1,Red mug,3,2024-01-09,2.5,17,France
C4,A1,Red mug,-4,2024-01-10,2.5,17,France
C4,B2,Tea towel,-2,2024-01-10,1.5,17,France
C5,C3,Lantern,-1,2024-01-11,9.0,18,Spain
6,C3,Lantern,2,2024-01-12,9.0,18,Spain
7,A1,damaged,-9,2024-01-13,0,,Spain
"""


@pytest.fixture
def read(tmp_path):
    def read(text, feedback=None, options=None, title=None, **columns):
        (path := tmp_path / "f.csv").write_text(text, encoding="utf-8")
        return read_interactions(
            path, InteractionColumns(**columns), feedback, options, title=title
        )

    return read


def test_order_lines_are_read_as_they_are(read):
    table = read(LINES)
    assert table.feedback == "implicit"
    assert table.frame.select("user", "item", "rating", "timestamp").rows() == [
        (17, "A1", 5, date(2024, 1, 2)),
        (18, "C3", 2, date(2024, 1, 12)),
    ]
    assert [note.message for note in table.notes] == [
        "Left out 2 rows with no 'CustomerID'.",
        "Took 2 returns (negative 'Quantity') off earlier purchases.",
        "Left out 1 return with no earlier purchase to cancel.",
    ]
    assert dict(table.titles.rows()) == {"A1": "Red mug", "B2": "Tea towel", "C3": "Lantern"}


def test_returns_match_a_stack_of_units():
    users, items, amounts = np.random.default_rng(0).integers([0, 0, -4], [6, 4, 6], (400, 3)).T
    amounts[amounts == 0] = 1
    stacks = {}
    for time, (user, item, amount) in enumerate(zip(users, items, amounts, strict=True)):
        stack = stacks.setdefault((user, item), [])
        stack[:] = stack + [time] * amount if amount > 0 else stack[:amount]
    kept = np.bincount([time for stack in stacks.values() for time in stack])
    lines = pl.DataFrame({"user": users, "item": items, "qty": amounts, "time": np.arange(400)})
    frame = read_interactions(
        lines.sample(fraction=1, shuffle=True, seed=0), InteractionColumns()
    ).frame
    assert dict(frame["timestamp", "rating"].rows()) == {t: n for t, n in enumerate(kept) if n}


@pytest.mark.parametrize("feedback", [None, "implicit"])
def test_returns_are_known_by_their_values(read, feedback):
    rows = [f"k{row // 4},a{row % 7},{2 + row % 3},1.5" for row in range(40)]
    text = "\n".join(["Kunde,Artikel,Menge,Preis", *rows, "k0,a0,-2,1.5", "k0,a1,-1,1.5"])
    table = read(text, feedback, user="Kunde", item="Artikel")
    assert (table.feedback, table.columns.rating) == ("implicit", "Menge")
    assert table.frame.head(2).rows() == [("k0", "a1", 2), ("k0", "a2", 4)]


def orders(n_items):
    """600 lines, three to an order. With few items, customers buy them again."""
    rng, order = np.random.default_rng(0), np.arange(600) // 3
    user, item = rng.integers(20, size=200)[order], rng.integers(n_items, size=600)
    return pl.DataFrame(
        {
            "customer": user,
            "sku": item,
            "date": pl.Series(19_000 + order).cast(pl.Date),
            "Beleg": 1000 + order,
            "Preis": 2 + item % 9,
            "Alter": 20 + user % 7,
            "Menge": rng.integers(1, 6, 600),
        }
    )


def test_order_ids_prices_and_ages_are_no_ratings(read):
    table = read(orders(300).drop("Menge").write_csv())
    assert (table.feedback, table.columns.rating, table.frame.height) == ("implicit", None, 600)


@pytest.mark.parametrize("given", [{}, {"rating": "Menge"}, {"time": "none"}])
def test_amounts_are_quantities_where_people_buy_again(read, given):
    lines = orders(10).with_columns(Summe=pl.col("Menge") * pl.col("Preis") * 1.19)
    table = read(lines.write_csv(), **given)
    assert table.feedback == "implicit"
    assert table.frame["rating"].to_list() == lines["Menge"].to_list()
    assert "--feedback ratings" in table.notes[-1].message


def test_amounts_stay_ratings_without_repeats_or_on_request(read):
    assert read(orders(10).write_csv(), "ratings", rating="Menge").feedback == "ratings"
    assert read(orders(10).rename({"Menge": "stars"}).write_csv()).feedback == "ratings"
    assert read(orders(300).write_csv(), rating="Menge").feedback == "ratings"
    with pytest.raises(SteepestError, match="holds the rating"):
        read(orders(300).write_csv())


def test_rows_without_an_item_are_left_out_and_counted(read):
    table = read("user,item,rating\na,x,1\n,y,2\nb,,3\n,,4\nb,y,5\n")
    assert table.frame.rows() == [("a", "x", 1), ("b", "y", 5)]
    assert [note.message for note in table.notes] == [
        "Left out 2 rows with no 'user'.",
        "Left out 1 row with no 'item'.",
    ]


def test_dislikes_are_no_returns(read):
    rows = [f"{row // 4},{row % 7},{row % 5 - 2}" for row in range(40)]
    table = read("\n".join(["user,item,rating", *rows]))
    assert (table.feedback, table.frame["rating"].min()) == ("ratings", -2)


@pytest.mark.parametrize(("top", "n_unrated"), [(10, 60), (10, 3), (5, 60)])
def test_minus_one_under_a_positive_scale_is_not_learnt(read, top, n_unrated):
    ratings = [1 + row % top for row in range(300)] + [-1] * n_unrated
    text = "user,item,rating\n" + "\n".join(f"{i % 31},{i % 37},{r}" for i, r in enumerate(ratings))
    with pytest.raises(SteepestError, match=r"holds -1.*missing=.*keep="):
        read(text)
    assert read(text, options=ReadOptions(missing={"rating": -1})).frame.height == 300
    assert read(text, options=ReadOptions(keep={"rating": -1})).frame["rating"].min() == -1


@pytest.mark.parametrize("unit", [1, 1000])
@pytest.mark.parametrize("header", ["", "user,item,when\n", "user,item,score\n"])
def test_a_unix_time_is_never_a_rating(read, header, unit):
    rows = [f"{row % 5},{row % 7},{(881_250_949 + 9_973 * row) * unit}" for row in range(30)]
    table = read(header + "\n".join(rows))
    assert (table.feedback, table.frame.columns) == ("implicit", ["user", "item", "timestamp"])


def test_times_named_as_ratings_are_refused_but_not_large_amounts(read):
    text = "user,item,when,spent\na,x,1700000000,9000000\nb,y,1710000000,500000000\n"
    with pytest.raises(SteepestError, match="Unix times"):
        read(text, rating="when")
    assert read(text, rating="spent").frame["rating"].to_list() == [9e6, 5e8]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item,quantity\n,x,1\n,y,2\n", "'user' is empty"),
        ("user,item,quantity\na,,1\n,y,2\n", "'item' is empty in every row with a user"),
        ("user,item,quantity\na,x,1\na,x,-1\n", "No purchase is left"),
        ("user,item,rating\n,x,1\na,x,2\nb,y,great\n", "'great' in row 3"),
    ],
)
def test_lines_without_purchases_are_refused(read, text, message):
    with pytest.raises(SteepestError, match=message):
        read(text)


def test_titles_are_not_codes_categories_or_remarks(read):
    names = ["Milk", "Rye bread", "Tea", "Soap", "Rice"]
    text = "user,sku,a,b,c,d\n" + "\n".join(
        f"u{row // 3},S-{row % 5},EAN-{row % 5}00,shelf {row % 5 // 3},note {row},{names[row % 5]}"
        for row in range(30)
    )
    assert read(text).titles.sort("item")["title"].to_list() == names
    assert read(text, item="d").titles is None
    assert {*read(text, title="b").titles["title"]} == {"shelf 0", "shelf 1"}
    with pytest.raises(SteepestError, match="no 'e'"):
        read(text, title="e")


@pytest.mark.parametrize(
    "line",
    [
        "{i}|Film {word}|{year}",
        "Film {word},{i},{year}",
        "{i}::Film {word}::Drama|War",
        "{i},Film {word}",
    ],
)
@pytest.mark.parametrize("ids", [[1, 2, 3, 4], ["up", "jaws2", "heat", "big"]])
def test_headerless_item_lists_join_on_the_id(tmp_path, line, ids):
    words = list("ABCD")
    lines = [line.format(i=i, word=w, year=1980 + ord(w)) for i, w in zip(ids, words, strict=True)]
    (path := tmp_path / "items.dat").write_text("\n".join(lines))
    known = IdMap.factorize(ids, "item")[0]
    table = read_side_tables([path], "item", "column_2", known)
    titles = item_metadata(table, known, None).titles
    assert [titles[row] for row in known.lookup(ids, "item")] == [f"Film {word}" for word in words]


def test_titles_reach_the_model(tmp_path):
    (path := tmp_path / "lines.csv").write_text(LINES)
    assert steepest.train_recommender(path).model.item_metadata_.titles == ["Red mug", "Lantern"]
