import itertools
import re

import numpy as np
import polars as pl
import pytest

import steepest
from steepest.automl import search
from steepest.linear import LogisticRegression
from steepest.models.ngrams import Ngrams, TextScores, ngram_buckets


def ngrams_of(text):
    """The slow twin: the n-grams themselves, where the kernel has their hashes."""
    tokens = re.findall(r"[一-鿿]|[a-z0-9é]+|[^\w\s]", text.lower())
    found = {("word", one) for one in tokens} | {*itertools.pairwise(["^^", *tokens])}
    for at in range(len(tokens) - 2):
        if re.fullmatch(r"[一-鿿]{3}", run := "".join(tokens[at : at + 3])):
            found.add(("run", run))
    for word, size in itertools.product(tokens, (3, 4, 5)):
        if re.match("[a-z0-9é]", word):
            found |= {
                ("letters", f" {word} "[at : at + size]) for at in range(len(word) + 3 - size)
            }
    return found


@pytest.mark.kernels
def test_two_texts_share_as_many_buckets_as_n_grams():
    random = np.random.default_rng(0)
    parts = ["Not", "good", "goods", "a", "café", "42", "!", "房间", "很", "干净", " ", " ", "\n"]
    texts = ["", "a", *("".join(random.choice(parts, 12)) for _ in range(12))]
    buckets, starts = ngram_buckets(texts, spells=True)
    hashed = [buckets[start:stop].tolist() for start, stop in itertools.pairwise(starts)]
    assert [len(one) for one in hashed] == [len(ngrams_of(text)) for text in texts]
    for (one, first), (other, second) in itertools.combinations(zip(hashed, texts, strict=True), 2):
        assert len({*one} & {*other}) == len(ngrams_of(first) & ngrams_of(second))


@pytest.mark.kernels
def test_new_rows_are_encoded_as_training_rows_were():
    rows = pl.DataFrame({"text": ["red figs", "red figs", "ripe pears", None, "RED!", "pears"]})
    ngrams = Ngrams("text")
    X = ngrams.fit_transform(rows, np.array([0, 0, 1, 1, 0, 1]), None).toarray()
    np.testing.assert_array_equal(ngrams.transform(rows).toarray(), X)
    np.testing.assert_allclose((X**2).sum(axis=1), [2, 2, 2, 0, 2, 2], rtol=1e-6)
    assert ngrams.of_texts(["zzz"]).nnz == 0


def reviews(rows, seed, good, bad, filler, space=" "):
    random = np.random.default_rng(seed)
    liked = random.random(rows) < 0.5
    texts = [
        space.join(
            random.permutation([*random.choice(filler, 9), random.choice(good if up else bad)])
        )
        for up in liked
    ]
    return pl.DataFrame({"review": texts, "liked": np.where(liked, "yes", "no")})


FILLER = [f"w{number}x" for number in range(300)]


def test_a_training_rows_score_does_not_hold_its_own_label():
    rows = reviews(300, 0, FILLER, FILLER, FILLER)
    rows = pl.concat([rows, rows])
    y = (rows["liked"] == "yes").to_numpy().astype(int)
    scores = TextScores([Ngrams("review")], LogisticRegression(C=10))
    assert abs(np.corrcoef(scores.fit_transform(rows, y, None)[:, 0], y)[0, 1]) < 0.2
    assert np.corrcoef(scores.transform(rows)[:, 0], y)[0, 1] > 0.8


@pytest.mark.parametrize(
    ("good", "bad", "filler", "space"),
    [
        (["superb", "lovely"], ["awful", "filthy"], FILLER, " "),
        (["满意", "干净"], ["糟糕", "失望"], [chr(0x4E00 + one) * 3 for one in range(300)], ""),
    ],
    ids=["English", "Chinese"],
)
def test_the_report_shows_the_telling_words(good, bad, filler, space, tmp_path):
    result = steepest.train(reviews(300, 0, good, bad, filler, space), "liked")
    found = {one["towards"]: one["words"] for one in result.to_dict()["telling_words"]}
    assert {*found["yes"][:2]} == {*good} and {*found["no"][:2]} == {*bad}
    assert good[0] in result.report().to_text()
    steepest.save(result.model, tmp_path / "m.steepest")
    new = reviews(200, 1, good, bad, filler, space)
    assert steepest.load(tmp_path / "m.steepest").score(new, new["liked"]) > 0.97


def test_trees_join_a_text_to_the_other_columns():
    def rows(seed):
        frame = reviews(600, seed, [f"up{n}" for n in "abcd"], [f"down{n}" for n in "abcd"], FILLER)
        size = np.random.default_rng(seed + 2).uniform(1, 5, 600)
        return frame.select(
            "review", size=size, y=np.where(frame["liked"] == "yes", size, -size) * 2
        )

    model = steepest.train(rows(0), "y", model="boosting", diagnose=False).model
    assert model.score(rows(1), rows(1)["y"]) > 0.95


def test_a_model_of_n_grams_alone_has_no_table_of_coefficients(monkeypatch):
    monkeypatch.setattr(search._Search, "_shares", lambda self: {self.candidates[0]: 1.0})
    monkeypatch.setattr(search, "fit_calibration", lambda *_: None)
    result = steepest.train(reviews(200, 0, ["fine"], ["poor"], FILLER), "liked", diagnose=False)
    facts = result.to_dict()
    assert facts["model"] == "linear with n-grams" and "coefficients" not in facts


def test_a_text_of_noise_has_no_telling_words():
    result = steepest.train(reviews(400, 0, FILLER, FILLER, FILLER), "liked", diagnose=False)
    assert "telling_words" not in result.to_dict()
