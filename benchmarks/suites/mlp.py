"""The dense estimators against scikit-learn's and a PyTorch loop; their defaults on real tables.

``shapes`` gives every library the same layers, batches and epochs, and standardised inputs.
"""

import time
import warnings
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from sklearn import neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import public_tables
from benchmarks.harness import OURS, THREADS, duration
from benchmarks.shapes import Subject, log_loss, rmse, shape_cases
from steepest import neural

HIDDEN, BATCH, RATE, EPOCHS = (128, 64), 128, 1e-3, 10
MAX_ROWS = 4000


class TorchMLP:
    def __init__(self, kind):
        self.is_classifier = kind == "MLPClassifier"

    def _rows(self, X):
        import torch

        return (torch.tensor(np.asarray(X), dtype=torch.float32) - self.mean) / self.scale

    def fit(self, X, y):
        import torch
        from torch import nn

        torch.set_num_threads(THREADS)
        torch.manual_seed(0)
        self.mean, self.scale = 0, 1
        self.scale, self.mean = torch.std_mean(rows := self._rows(X), 0)
        rows = (rows - self.mean) / self.scale
        widths = (rows.shape[1], *HIDDEN, 1 + self.is_classifier)
        layers = [(nn.Linear(*pair), nn.ReLU(inplace=True)) for pair in pairwise(widths)]
        self.network = nn.Sequential(*[one for pair in layers for one in pair][:-1])
        optimizer = torch.optim.Adam(self.network.parameters(), RATE, fused=True)
        loss = nn.CrossEntropyLoss() if self.is_classifier else nn.MSELoss()
        y = torch.tensor(y) if self.is_classifier else torch.tensor(y).float()[:, None]
        for _ in range(EPOCHS):
            for batch in torch.randperm(len(rows)).split(BATCH):
                optimizer.zero_grad()
                loss(self.network(rows.index_select(0, batch)), y[batch]).backward()
                optimizer.step()
        self.network.requires_grad_(False)
        return self

    def predict(self, X):
        return self.network(self._rows(X))[:, 0].numpy()

    def predict_proba(self, X):
        return self.network(self._rows(X)).softmax(1).numpy()


def subject(name, kind):
    same = {"batch_size": BATCH, "learning_rate_init": RATE, "max_iter": EPOCHS, "alpha": 1e-4}
    same |= {"early_stopping": False, "random_state": 0}
    theirs = partial(getattr(neural_network, kind), hidden_layer_sizes=HIDDEN, **same)
    makers = {
        OURS: partial(getattr(neural, kind), HIDDEN, dropout=0, **same),
        "scikit-learn": lambda: make_pipeline(StandardScaler(), theirs()),
        "PyTorch": partial(TorchMLP, kind),
    }
    if kind == "MLPClassifier":
        return Subject(name, makers, "classes", "predict_proba", log_loss, (8000, 24))
    return Subject(name, makers, "numbers", "predict", rmse, (8000, 24))


def arrays(problem, rows):
    """One-hot columns, with medians for missing values; at most ``rows`` to learn from."""
    both = pd.concat([problem.learn[:rows], problem.score[:MAX_ROWS]])
    y, count = both.pop(problem.target), min(rows, len(problem.learn))
    both = both.select_dtypes(exclude="datetime")
    both = both.loc[:, (both.dtypes.map(pd.api.types.is_numeric_dtype)) | (both.nunique() < 50)]
    X = pd.get_dummies(both, dtype=float).astype(float)
    X = X.fillna(X[:count].median().fillna(0)).to_numpy()
    y = y.to_numpy(float) if problem.is_regression else pd.factorize(y)[0]
    known = np.ones(len(y), bool) if problem.is_regression else np.isin(y, y[:count])
    y = y[known] if problem.is_regression else np.unique(y[known], return_inverse=True)[1]
    return X[:count], y[:count], X[known][count:], y[count:]


def defaults(rows):
    """Each library's own defaults, on tables that took no part in choosing ours."""
    warnings.simplefilter("ignore")
    for name, load in public_tables.UNSEEN.items():
        problem = load(0)
        problem.learn = problem.learn.sample(frac=1, random_state=0)
        X, y, X_test, y_test = arrays(problem, rows)
        kind = "MLPRegressor" if problem.is_regression else "MLPClassifier"
        models = {OURS: getattr(neural, kind)()}
        for label, stops in (("scikit-learn", False), ("with early_stopping", True)):
            theirs = getattr(neural_network, kind)(random_state=0, early_stopping=stops)
            if problem.is_regression:
                theirs = TransformedTargetRegressor(theirs, transformer=StandardScaler())
            models[label] = make_pipeline(StandardScaler(), theirs)
        row = {"Table": f"{name}, {len(X):,} x {X.shape[1]}"}
        for label, model in models.items():
            start = time.perf_counter()
            model.fit(X, y)
            took = duration(time.perf_counter() - start)
            error = (rmse if problem.is_regression else log_loss)(model, X_test, y_test)
            row[label] = f"{error:.4g} in {took}"
        yield row


CASES = {
    **{f"defaults-{rows}": partial(defaults, rows) for rows in (200, MAX_ROWS)},
    **shape_cases(subject("classes", "MLPClassifier")),
    **shape_cases(subject("numbers", "MLPRegressor")),
}
