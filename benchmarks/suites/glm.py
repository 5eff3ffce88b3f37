"""The lasso, the elastic net and generalised linear models, against scikit-learn, glum and skglm.

All start at a tolerance of 1e-4. If the objective of a peer is then over a millionth above ours,
its tolerance is cut tenfold until it is not. In brackets is the objective over the least
that any reached, less 1; for a path, the worst along it. Dense columns are standardised, and
categories one-hot.
"""

import warnings
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import mean_tweedie_deviance

from benchmarks.harness import DATA, OURS, race, ratio_row, target_row
from benchmarks.public_tables import ADULT_COLUMNS, TABULAR, flights, from_r
from steepest import linear


def _design(frame: pd.DataFrame, target: str, drop=()) -> tuple[np.ndarray, np.ndarray]:
    y = frame[target].to_numpy()
    X = pd.get_dummies(frame.drop(columns=[target, *drop]), drop_first=True).astype(float)
    X = X.fillna(X.mean())
    return np.asfortranarray(((X - X.mean()) / X.std()).dropna(axis=1)), y


def _genes() -> tuple[np.ndarray, np.ndarray]:
    """One gene's expression in 64 cell lines, from that of the others."""
    frame = from_r("ISLR", "NCI60").drop(columns="labs")
    return _design(frame, frame.var().idxmax())


def _reviews() -> tuple[sparse.csc_matrix, np.ndarray]:
    frame = pd.read_csv(DATA / "text/hotel_reviews_zh.csv.gz").dropna()
    words = TfidfVectorizer(analyzer="char", ngram_range=(1, 2), min_df=5)
    return words.fit_transform(frame["review"]).tocsc(), frame["label"].to_numpy(float)


def _adult() -> tuple[np.ndarray, np.ndarray]:
    frame = pd.read_csv(TABULAR / "adult.data.gz", names=ADULT_COLUMNS.split())
    return _design(frame.assign(income=frame["income"].str.contains(">") * 1.0), "income")


def _claims(target: str) -> tuple[np.ndarray, np.ndarray]:
    frame = pd.read_csv(TABULAR / "car_claims.csv.gz").astype({"agecat": str, "veh_age": str})
    return _design(frame, target, {"clm", "numclaims", "claimcst0"} - {target})


TABLES = {
    "flights": lambda: _design(flights(), "arr_delay", ["tailnum", "hour"]),
    "Ames": lambda: _design(pd.read_csv(TABULAR / "AmesHousing.tsv", sep="\t"), "SalePrice"),
    "genes": _genes,
    "reviews": _reviews,
    "adult": _adult,
    "claims": partial(_claims, "numclaims"),
    "costs": partial(_claims, "claimcst0"),
    "diamonds": lambda: _design(from_r("ggplot2", "diamonds"), "price"),
    "wages": lambda: _design(from_r("AER", "CPS1988"), "wage"),
    "visits": lambda: _design(from_r("AER", "NMES1988"), "visits"),
}


@cache
def table(name: str) -> tuple:
    X, y = TABLES[name]()
    return X, y.astype(float)


def _row(work: str, X, fits: dict, objective) -> list:
    """Each of ``fits`` takes a tolerance."""
    contenders = {OURS: partial(fits.pop(OURS), 1e-4)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        goal = objective(contenders[OURS]()) * (1 + 1e-6)
        for name, fit in fits.items():
            tolerances = 10.0 ** -np.arange(4, 9)
            tol = next((one for one in tolerances if np.all(objective(fit(one)) <= goal)), 1e-4)
            contenders[name] = partial(fit, float(tol))
        timings = race(contenders)
    least = np.min([objective(timing.result) for timing in timings.values()], axis=0)

    def excess(result) -> float:
        return float(f"{np.max(objective(result) / least - 1):.1g}")

    return [ratio_row(f"{work}, {X.shape[0]:,} x {X.shape[1]:,}", timings, excess)]


def _tolerance(kind: type, tol: float) -> dict:
    return {"gradient_tol" if kind.__module__.startswith("glum") else "tol": tol}


def _fit(model, X, y, tol: float):
    return clone(model).set_params(**_tolerance(type(model), tol)).fit(X, y)


def _penalty(coef: np.ndarray, alpha, ratio: float):
    return alpha * (ratio * abs(coef).sum(-1) + (1 - ratio) / 2 * (coef**2).sum(-1))


def elastic_net(name: str, ratio: float, n_alphas: int):
    """α is a twentieth of the least that zeroes all; a path goes down to a hundredth of it."""
    import glum
    import skglm

    X, y = table(name)
    y = (y - y.mean()) / y.std()
    top = abs(X.T @ y).max() / len(y) / ratio
    alphas = top * np.geomspace(1, 0.01, n_alphas) if n_alphas > 1 else np.array([top / 20])
    is_tall = not sparse.issparse(X) and X.shape[0] > X.shape[1]

    def one(kind, tol: float, **more) -> tuple:
        model = kind(alpha=alphas[0], l1_ratio=ratio, **_tolerance(kind, tol), **more).fit(X, y)
        return model.coef_[None], np.ravel(model.intercept_)

    def sklearn_path(tol: float) -> tuple:
        means = np.ravel(X.mean(axis=0))
        centring = {"X_offset": means, "X_scale": np.ones(len(means))} if sparse.issparse(X) else {}
        coef = linear_model.enet_path(X, y, l1_ratio=ratio, alphas=alphas, tol=tol, **centring)[1].T
        return coef, -coef @ means

    def glum_path(tol: float) -> tuple:
        model = glum.GeneralizedLinearRegressor(
            alphas=alphas, alpha_search=True, l1_ratio=ratio, gradient_tol=tol
        )
        return model.fit(X, y).coef_path_, model.intercept_path_

    def skglm_path(tol: float) -> tuple:
        found = skglm.ElasticNet(l1_ratio=ratio, tol=tol).path(X, y, alphas)[1].T
        return found[:, :-1], found[:, -1]

    contenders = {
        OURS: partial(one, linear.ElasticNet),
        "scikit-learn": partial(one, linear_model.ElasticNet),
        "scikit-learn, precomputed": partial(one, linear_model.ElasticNet, precompute=True),
        "glum": partial(one, glum.GeneralizedLinearRegressor),
        "skglm": partial(one, skglm.ElasticNet),
    }
    if n_alphas > 1:
        contenders = {
            OURS: lambda tol: linear.elastic_net_path(X, y, alphas, l1_ratio=ratio, tol=tol)[:2],
            "scikit-learn": sklearn_path,
            "glum": glum_path,
            "skglm": skglm_path,
        }
    # glum builds X'X, which for a wide table takes minutes and gigabytes.
    for peer in () if is_tall else ("glum", "scikit-learn, precomputed"):
        contenders.pop(peer, None)

    def objective(result: tuple) -> np.ndarray:
        squares = np.mean((X @ result[0].T + result[1] - y[:, None]) ** 2, axis=0)
        return squares / 2 + _penalty(result[0], alphas, ratio)

    work = ("Lasso" if ratio == 1 else "Elastic net") + f", {n_alphas} α" * (n_alphas > 1)
    return _row(f"{work}, {name}", X, contenders, objective)


def generalised(name: str, power: float, alpha: float, ratio: float = 0.0):
    import glum

    X, y = table(name)
    family = glum.TweedieDistribution(power)
    models = {
        OURS: linear.TweedieRegressor(power=power, alpha=alpha, l1_ratio=ratio),
        "glum": glum.GeneralizedLinearRegressor(family=family, alpha=alpha, l1_ratio=ratio),
    }
    if not ratio:
        models["scikit-learn"] = linear_model.TweedieRegressor(
            power=power, alpha=alpha, solver="newton-cholesky"
        )

    def objective(model) -> float:
        deviance = mean_tweedie_deviance(y, model.predict(X), power=power)
        return deviance / 2 + _penalty(model.coef_, alpha, ratio)

    work = {1: "Poisson", 2: "Gamma"}.get(power, "Tweedie") + ", L1" * bool(ratio)
    contenders = {library: partial(_fit, model, X, y) for library, model in models.items()}
    return _row(f"{work}, {name}", X, contenders, objective)


def sparse_logistic(name: str, alpha: float):
    import glum
    import skglm

    X, y = table(name)
    models = {
        OURS: linear.LogisticRegression(1 / alpha / len(y), l1_ratio=1),
        "liblinear": linear_model.LogisticRegression(
            C=1 / alpha / len(y), l1_ratio=1, solver="liblinear", intercept_scaling=10
        ),
        "skglm": skglm.SparseLogisticRegression(alpha),
    }
    if not sparse.issparse(X):
        models["glum"] = glum.GeneralizedLinearRegressor(family="binomial", alpha=alpha, l1_ratio=1)

    def objective(model) -> float:
        raw = X @ np.ravel(model.coef_) + model.intercept_
        return np.mean(np.logaddexp(0, raw) - y * raw) + _penalty(np.ravel(model.coef_), alpha, 1)

    contenders = {library: partial(_fit, model, X, y) for library, model in models.items()}
    return _row(f"Logistic, L1, {name}", X, contenders, objective)


def agreement():
    import statsmodels.api as sm

    for name, power in (("visits", 0), ("claims", 1), ("costs", 1.5), ("wages", 2)):
        X, y = table(name)
        family = {0: sm.families.Gaussian(), 1: sm.families.Poisson()}.get(power)
        family = family or sm.families.Tweedie(var_power=power)
        start = np.append(np.zeros(X.shape[1]), family.link(y.mean()))
        theirs = sm.GLM(y, sm.add_constant(X, prepend=False), family).fit(start, tol=1e-12)
        ours = linear.TweedieRegressor(power=power, alpha=0).fit(X, y)
        coef = abs((np.append(ours.coef_, ours.intercept_) - theirs.params) / theirs.bse).max()
        errors = abs(np.append(*ours.standard_errors(X, y)) / theirs.bse - 1).max()
        measured = f"coefficients within {coef:.1g} standard errors, and those within {errors:.1g}"
        yield target_row(f"Against statsmodels, power {power}, {name}", measured)


CASES = {
    f"{kind} {name}": partial(elastic_net, name, ratio, n_alphas)
    for kind, ratio, n_alphas in (
        ("lasso", 1, 1),
        ("net", 0.5, 1),
        ("path lasso", 1, 50),
        ("path net", 0.5, 50),
    )
    for name in ("flights", "Ames", "genes", "reviews")
}
CASES |= {
    "glm poisson": partial(generalised, "claims", 1, 0.0),
    "glm poisson, small": partial(generalised, "visits", 1, 0.0),
    "glm poisson, L1": partial(generalised, "claims", 1, 1e-4, 1.0),
    "glm gamma": partial(generalised, "diamonds", 2, 1e-3),
    "glm tweedie": partial(generalised, "costs", 1.5, 0.1),
    "logistic adult": partial(sparse_logistic, "adult", 1e-3),
    "logistic reviews": partial(sparse_logistic, "reviews", 1e-4),
    "statsmodels": agreement,
}
