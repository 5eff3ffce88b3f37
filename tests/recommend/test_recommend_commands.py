import json

import polars as pl
import pytest

import steepest
from steepest import SteepestError
from steepest.cli.main import main
from steepest.jobs.recommend.reading import read_interactions
from steepest.jobs.recommend.summary import InteractionColumns
from steepest.recommend import TwoStage
from steepest.tables import ReadOptions


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main(["recommend", *map(str, arguments)])
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


@pytest.fixture(scope="module")
def films(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("films")
    ratings = world.train().rename({"user": "userId", "item": "movieId"})
    ratings.with_columns(timestamp=pl.int_range(pl.len()).shuffle(0)).write_csv(folder / "r.csv")
    titles = ["Matrix, The (1999)", "Alien (1979)", "Alien 3 (1992)", "<script>=1+1</script>"]
    titles += [f"Film {at} (2000)" for at in range(95)]
    items = world.items.rename({"item": "movieId"}).with_columns(title=pl.Series(titles))
    items.write_csv(folder / "m.csv")
    arguments = ["fit", folder / "r.csv", "--items", folder / "m.csv", "--out", folder / "out"]
    with pytest.raises(SystemExit, match="0"), pytest.MonkeyPatch.context() as patch:
        patch.setattr("steepest.jobs.recommend.run._MIN_ITEMS_FOR_RETRIEVAL", 50)
        main(["recommend", *map(str, arguments)])
    return folder / "out"


def test_fit_scores_beside_the_baselines(films, world):
    result = json.loads((films / "result.json").read_text())
    assert result["split"]["kind"] == "time"
    rmse, ndcg, methods = result["scores"]["rmse"], result["scores"]["ndcg"], result["methods"]
    assert rmse["value"] < rmse["trivial"] <= methods["mean"]["rmse"]
    assert ndcg["value"] > ndcg["trivial"] == methods["most popular"]["ndcg"]
    assert result["events"] == world.train().height
    page = (films / "report.html").read_text()
    assert "because you liked" in page
    assert "Quality against time" in page
    assert "<script>" not in page


def test_lists_have_titles_and_reasons(films, run):
    rows = json.loads(run("user", films, 3, "nobody", "-n", 4, "--json"))["recommendations"]
    assert [row["item"] for row in rows[:4]] == steepest.load(films).recommend(3, 4)[
        "item"
    ].to_list()
    assert all(row["title"] and row["reason"].startswith("because you liked") for row in rows[:4])
    assert all(row["fallback"] and "nothing is known" in row["reason"] for row in rows[4:])
    assert "because you liked Alien (1979)" in run("user", films, "--rated", "alien=5")


def test_all_users_to_a_file(films, run, tmp_path):
    (tmp_path / "stock.csv").write_text("".join(f"{item}\n" for item in range(100, 150)))
    arguments = ["user", films, "--all", "--only", tmp_path / "stock.csv", "--exclude", "Alien 3"]
    run(*arguments, "--out", tmp_path / "all.csv")
    rows = pl.read_csv(tmp_path / "all.csv")
    assert rows.height == 1500
    assert {100} <= {*rows["item"]} <= {*range(100, 150)} - {102}
    assert "--force" in run(*arguments, "--out", tmp_path / "all.csv", status=2)


def test_history_and_retrieval(films, run, tmp_path):
    (tmp_path / "new.csv").write_text("userId,movieId,rating\nAda,101,5\nAda,104,5\nAda,107,4\n")
    printed = run("user", films, "--history", tmp_path / "new.csv", "--candidates", 30, "--json")
    rows = pl.DataFrame(json.loads(printed)["recommendations"])
    assert (rows["item"] % 3 == 2).sum() >= 8
    stages = TwoStage(steepest.load(films), 10, sources="popular")
    steepest.save(stages, tmp_path / "stages.steepest")
    rows = json.loads(run("user", tmp_path / "stages.steepest", 3, "--json"))["recommendations"]
    assert [row["item"] for row in rows] == stages.recommend(3)["item"].to_list()
    assert "has been rated" in run("user", films, 3, "--unrated", 1, status=2)


def test_items_are_found_by_name(films, run):
    assert "Like Matrix, The (1999)" in run("similar", films, "The Matrix")
    assert "Like Alien (1979)" in run("similar", films, "alien")
    assert "Like Alien 3 (1992)" in run("similar", films, 102)
    assert "Did you mean 'Alien (1979)'" in run("similar", films, "Alein (1979)", status=2)
    assert "fits 86 items" in run("similar", films, "Film", status=2)
    assert "ITEM=RATING" in run("user", films, "--rated", "Alien", status=2)
    assert "from 1 to 5" in run("user", films, "--rated", "matrix=50", status=2)
    assert "Name the users" in run("user", films, status=2)


def test_two_tower_on_the_example_files(examples, run, tmp_path, monkeypatch):
    monkeypatch.setattr("steepest.recommend.two_tower._MIN_PATIENCE_STEPS", 0)
    monkeypatch.setattr("steepest.jobs.recommend.run._MIN_INTERACTIONS_TO_SCORE", 10**6)
    folder = examples / "restaurants"
    tables = ["--items", folder / "geoplaces2.csv", "--items", folder / "chefmozcuisine.csv"]
    tables += ["--users", folder / "usercuisine.csv"]
    printed = run("fit", folder / "rating_final.csv", *tables, "--out", tmp_path, "--json")
    assert json.loads(printed)["model"] == "TwoTower"
    assert json.loads(printed)["items"] > 700  # Most have a cuisine and no rating.
    assert "Rcuisine" in steepest.load(tmp_path).encoders_[1].multilabel
    assert "Like Kiku Cuernavaca" in run("similar", tmp_path, "kiku")


@pytest.mark.parametrize(
    ("text", "feedback", "rows"),
    [
        ("User-ID;ISBN;Book-Rating\n7;0012;4,5\n8;001X;3\n", "ratings", [(7, "0012", 4.5)]),
        ("用户ID,商品ID,评分\n甲,1,5\n乙,2,3\n", "ratings", [("甲", 1, 5)]),
        ("customer_id,name,sku\na,Ann,x\nb,Bob,y\n", "implicit", [("a", "x")]),
        ("user,song,plays\na,x,12\nb,y,3\n", "implicit", [("a", "x", 12)]),
        ("user,video,clicked\na,x,yes\nb,y,no\n", "binary", [("a", "x", 1)]),
        ("196\t242\t3\t881\n186\t302\t4\t891\n22\t377\t1\t878\n", "ratings", [(196, 242, 881, 3)]),
        ("user,item,rating\na,x,\nb,y,2\nc,y,3\n", "ratings", [("b", "y", 2)]),
    ],
)
def test_usual_files_are_recognised(tmp_path, text, feedback, rows):
    (tmp_path / "f.csv").write_text(text, encoding="utf-8")
    file = read_interactions(tmp_path / "f.csv", InteractionColumns())
    assert (file.feedback, file.frame.head(1).rows()) == (feedback, rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("who,what,rating\na,x,1\nb,y,2\n", "--user and --item"),
        ("name,age,height,pay\nA,30,170,5000\nB,41,180,6200\nC,25,165,3100\n", "--wide users"),
        ("Name,Up,Heat,Jaws\nAnn,5,,1\nBob,good,2,\nCy,3,4,4\n", "'Up' holds 'good' in row 2"),
        ("user,item,verdict\na,x,1\nb,y,2\n", "--rating"),
        ("user,item,rating\na,x,1\nb,y,great\n", "'great' in row 2"),
        ("user,item,rating\n" + "a,x,1\nb,x,2\n" * 200 + "b,y,five\n", "'five' in row 401"),
    ],
)
def test_unclear_files_are_refused(run, tmp_path, text, message):
    (tmp_path / "f.csv").write_text(text)
    assert message in run("fit", tmp_path / "f.csv", "--out", tmp_path / "out", status=2)


@pytest.mark.parametrize(
    ("arguments", "in_python", "in_command"),
    [
        ({"model": "svd"}, "`model` cannot be 'svd'", "--model cannot be 'svd'"),
        (
            {"title": "name"},
            "`title` names a column of `items`",
            "--title names a column of --items",
        ),
        (
            {"wide": "users", "item": "a"},
            '`wide="users"`, only `user`',
            "--wide users, only --user",
        ),
    ],
)
def test_errors_name_the_argument_or_the_option(run, tmp_path, arguments, in_python, in_command):
    (tmp_path / "f.csv").write_text("user,item\na,x\n")
    with pytest.raises(SteepestError, match=in_python):
        steepest.train_recommender(tmp_path / "f.csv", **arguments)
    options = [f"--{name}={value}" for name, value in arguments.items()]
    assert in_command in run("fit", tmp_path / "f.csv", *options, "--out", tmp_path / "o", status=2)


MATRIX = {("Ann", "Up", 5), ("Ann", "Jaws", 1.5), ("Bob", "Heat", 2), ("Cy", "Up", 3)}
MATRIX |= {("Cy", "Heat", 4), ("Cy", "Jaws", 4)}


@pytest.mark.parametrize(
    "text",
    [
        "Name,Up,Heat,Jaws\nAnn,5,,1.5\nBob,,2,\nCy,3,4,4\n",
        ";Up;Heat;Jaws\nAnn;5;-;1,5\nBob;?;2;n/a\nCy;3;4;4\n",
        "user,Up,Heat,Jaws\nAnn,5,99,1.5\nBob,99,2,99\nCy,3,4,4\n",
        "user,Up,Heat,Jaws\nAnn,5,0,1.5\nBob,0,2,0\nCy,3,4,4\n",
        "user,Up,Heat,Jaws\nAnn,5,-1,1.5\nBob,-1,2,-1\nCy,3,4,4\n",
        "Up,Heat,Jaws,Name\n5,,1.5,Ann\n,2,,Bob\n3,4,4,Cy\n",
        "Movie,Ann,Bob,Cy\nUp,5,,3\nHeat,,2,4\nJaws,1.5,,4\n",
        "Name,Up,Heat,Jaws,Average\nAnn,5,,1.5,3.25\nBob,,2,,2\nCy,3,4,4,3.7\nAverage,4,3,2.75,\n",
        "Timestamp,Name,Up,Heat,Jaws\n2024-01-13,Ann,5,,1.5\n2024-01-14,Bob,,2,\n2024-01-15,Cy,3,4,4",
    ],
)
def test_a_matrix_is_read_as_its_ratings(tmp_path, text):
    (tmp_path / "f.csv").write_text(text)
    file = read_interactions(tmp_path / "f.csv", InteractionColumns())
    assert (file.feedback, {*file.frame.rows()}) == ("ratings", MATRIX)


@pytest.mark.parametrize(
    ("text", "feedback", "first"),
    [
        ("respondent,a,b,c\n1,5,,1\n2,,2,\n3,3,4,4\n", "ratings", (1, "a", 5)),
        ("Name,1917,2012,300\nAnn,5,,1\nBob,,2,\nCy,3,4,4\n", "ratings", ("Ann", "1917", 5)),
        ("user,a,b,c\nA,yes,no,\nB,,yes,yes\nC,no,,no\n", "binary", ("A", "a", 1)),
        ("user,a,b,c\nA,x,x,\nB,,x,x\nC,x,,x\n", "implicit", ("A", "a", 1)),
    ],
)
def test_other_matrices(tmp_path, text, feedback, first):
    (tmp_path / "f.csv").write_text(text)
    file = read_interactions(tmp_path / "f.csv", InteractionColumns())
    assert (file.feedback, file.frame.height, file.frame.row(0)) == (feedback, 6, first)


def test_a_matrix_can_be_turned_and_its_zeros_kept():
    frame = pl.DataFrame({"": ["a", "b"], "x": [0, 0], "y": [0, 1], "z": [1, 0]})
    bought = read_interactions(frame, InteractionColumns())
    assert (bought.feedback, {*bought.frame.rows()}) == ("implicit", {("b", "y", 1), ("a", "z", 1)})
    shown = read_interactions(
        frame, InteractionColumns(), options=ReadOptions(keep=[0]), wide="items"
    )
    assert (shown.feedback, shown.frame.height, shown.frame.row(0)) == ("binary", 6, ("x", "a", 0))


def test_a_pivot_and_a_bare_matrix_with_counts_are_the_long_table(world, tmp_path):
    long = world.train().cast({"user": pl.String, "item": pl.String})
    pivot = world.train().to_pandas().pivot(index="user", columns="item", values="rating")
    for index_label in ("user", ""):
        pivot.to_csv(tmp_path / "f.csv", index_label=index_label)
        read = read_interactions(tmp_path / "f.csv", InteractionColumns()).frame.cast(
            dict(long.schema)
        )
        assert {*read.rows()} == {*long.rows()}
    assert {
        *read_interactions(pivot, InteractionColumns()).frame.cast(dict(long.schema)).rows()
    } == {*long.rows()}
    pivot.insert(0, "count", pivot.count(axis=1))
    pivot.fillna(99).to_csv(tmp_path / "f.csv", index=False, header=False)
    read = read_interactions(tmp_path / "f.csv", InteractionColumns()).frame
    assert {(user - 1, item + 99, y) for user, item, y in read.rows()} == {*world.train().rows()}
