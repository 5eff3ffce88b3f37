import json

import pytest

import steepest
from steepest.cli.main import main
from steepest.recommend import CollaborativeFilter, TwoStage


@pytest.fixture(scope="module")
def saved(examples, tmp_path_factory):
    folder = examples / "restaurants"
    result = steepest.train_recommender(
        folder / "rating_final.csv", items=folder / "geoplaces2.csv"
    )
    steepest.save(result.model, path := tmp_path_factory.mktemp("served") / "model.steepest")
    return path


@pytest.fixture(scope="module")
def client(client_for, saved):
    return client_for(saved)


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ({"users": ["U1077", "nobody", "U1001"], "n": 3}, "U1077 nobody U1001 -n 3"),
        ({"users": ["U1077"], "only": [135032, "132825"]}, "U1077 --only 135032 --only 132825"),
        ({"users": ["nobody"], "exclude": [135085]}, "nobody --exclude 135085"),
        ({"history": [{"item": 135085, "rating": 2}]}, "--rated 135085=2"),
        (
            {"users": ["U1001"], "history": [{"item": 135032, "rating": 2}]},
            "U1001 --rated 135032=2",
        ),
    ],
)
def test_lists_are_those_of_the_command(client, saved, capsys, body, arguments):
    with pytest.raises(SystemExit, match="0"):
        main(["recommend", "user", str(saved), *arguments.split(), "--json"])
    expected = json.loads(capsys.readouterr().out)["recommendations"]
    assert client("/recommend", body).json == {"recommendations": expected, "warnings": []}
    described = client("/openapi.json").json["components"]["schemas"]["Recommendation"]
    assert expected[0].keys() == described["properties"].keys()


def test_pairs_get_the_models_ratings_and_unknown_ids_a_warning(client, saved):
    users, items = ["U1077", "U1001", 5], [135085, "132825", 1]
    rows = [{"user": user, "item": item} for user, item in zip(users, items, strict=True)]
    content = client("/predict", {"rows": rows}).json
    expected = steepest.load(saved).predict(users, items).tolist()
    assert content["predictions"] == [{"predicted": value} for value in expected]
    assert [one["code"] for one in content["warnings"]] == ["unknown-user", "unknown-item"]


def test_a_user_comes_back_as_it_was_sent(client_for):
    clicks = {"user": [1, 1, 2, 2, 3], "item": ["a", "b", "b", "c", "a"]}
    client = client_for(TwoStage(CollaborativeFilter("implicit").fit(clicks)))
    content = client("/recommend", {"users": [3, "x", "2", 3], "n": 1}).json
    assert [row["user"] for row in content["recommendations"]] == [3, "x", "2"]
    content = client("/recommend", {"history": [{"user": 9, "item": "a"}], "n": 1}).json
    assert [(row["user"], row["fallback"]) for row in content["recommendations"]] == [(9, False)]
    for body in ({"users": []}, {"users": [1], "only": []}):
        assert client("/recommend", body).json == {"recommendations": [], "warnings": []}


def test_a_path_in_a_request_is_only_an_unknown_id(client, tmp_path):
    (file := tmp_path / "items.csv").write_text("item\n135085\n")
    content = client("/recommend", {"users": ["nobody"], "exclude": [str(file)], "n": 1}).json
    assert content["recommendations"][0]["item"] == 135085
    assert content["warnings"][0]["columns"] == ["exclude"]
    for name in ("only", "history"):
        for value in (str(file), [str(file)]):
            assert client("/recommend", {"users": ["U1001"], name: value}).status == 422


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/predict", [{"user": "U1", "item": 1}, {"user": "U1"}], 422, "Row 2, column 'item'"),
        ("/predict", {"user": [1], "item": 1}, 422, "Row 1, column 'user'"),
        ("/predict?explain=true", {"user": 1, "item": 1}, 422, "no option 'explain'"),
        ("/recommend", [], 422, "Send an object"),
        ("/recommend", {}, 422, "`users`"),
        ("/recommend", {"user": "U1001"}, 422, "Did you mean 'users'"),
        ("/recommend", {"users": [None]}, 422, "`users`"),
        ("/recommend", {"users": [1], "n": 0}, 422, "`n`"),
        ("/recommend", {"users": list(range(11)), "n": 1000}, 413, "10,000 recommendations"),
        ("/recommend", {"users": [1], "only": [1] * 10_001}, 413, "`only`"),
        ("/recommend", {"history": [{"item": 135085}]}, 422, "Row 1, column 'rating'"),
        ("/recommend", {"history": [{"item": 135085, "rating": 9}]}, 422, "from 0 to 2"),
        ("/recommend", {"history": [{"item": 135085, "rating": 10**400}]}, 422, "finite"),
    ],
)
def test_a_bad_request_is_told_why(client, path, body, status, cause):
    reply = client(path, body)
    assert reply.status == status and cause in reply.json["error"]


def test_repeats_are_listed_unless_new_only(client_for):
    weeks = [(user, user % 9 + i, week) for user in range(40) for i in (0, 1) for week in range(20)]
    log = dict(zip(("user", "item", "timestamp"), map(list, zip(*weeks, strict=True)), strict=True))
    client = client_for(CollaborativeFilter("implicit", 4).fit(log))

    def repeats(**options):
        rows = client("/recommend", {"users": [3], "n": 3, **options}).json["recommendations"]
        return [row["item"] for row in rows if row["repeat"]]

    assert sorted(repeats()) == [3, 4] and repeats(new_only=True) == []
    assert client("/recommend", {"users": [3], "new_only": "yes"}).json["option"] == "new_only"
    described = client("/openapi.json").json["components"]["schemas"]["Recommendation"]
    assert "repeat" in described["required"]
