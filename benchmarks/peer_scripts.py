"""What a user would write in place of each command: ``python peer_scripts.py JOB FILE FOLDER``.

Each job imports only what it needs. None of them writes a report.
"""

import json
import pickle
import sys
from pathlib import Path

TARGET = "bought"


def _prepared(numbers, categories):
    from sklearn.compose import make_column_selector, make_column_transformer

    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (categories, make_column_selector(dtype_exclude="number")),
        sparse_threshold=0,
    )


def _fitted_to_points(learner, file):
    import pandas as pd
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    prepare = _prepared(numbers, OneHotEncoder(handle_unknown="ignore"))
    rows = pd.read_csv(file)
    points = prepare.fit_transform(rows.drop(columns=TARGET))
    return make_pipeline(prepare, learner.fit(points)), rows, points


def _scores(model, rows):
    from sklearn.metrics import log_loss, roc_auc_score

    chances = model.predict_proba(rows.drop(columns=TARGET))[:, 1]
    truth = rows[TARGET]
    return {"log_loss": log_loss(truth, chances), "roc_auc": roc_auc_score(truth, chances)}


def train(file):
    """Score on a fifth of the rows, then fit on all."""
    import pandas as pd
    from lightgbm import LGBMClassifier
    from sklearn.model_selection import train_test_split
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OrdinalEncoder

    rows = pd.read_csv(file)
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    model = make_pipeline(_prepared("passthrough", codes), LGBMClassifier(verbose=-1))
    learn, test = train_test_split(rows, test_size=0.2, stratify=rows[TARGET], random_state=0)
    scores = _scores(model.fit(learn.drop(columns=TARGET), learn[TARGET]), test)
    return model.fit(rows.drop(columns=TARGET), rows[TARGET]), scores


def predict(file, model):
    import pandas as pd

    rows = pd.read_csv(file)
    chances = model.predict_proba(rows)
    labels = model.classes_[chances.argmax(axis=1)]
    return None, rows.assign(predicted=labels, no=chances[:, 0], yes=chances[:, 1])


def evaluate(file, model):
    import pandas as pd

    return None, _scores(model, pd.read_csv(file))


def cluster(file):
    from sklearn.cluster import KMeans

    model, rows, points = _fitted_to_points(KMeans(5, n_init=10, random_state=0), file)
    distances = model[-1].transform(points)
    return model, rows.assign(cluster=distances.argmin(axis=1), distance=distances.min(axis=1))


def pca(file):
    from sklearn.decomposition import PCA

    model, rows, points = _fitted_to_points(PCA(3), file)
    axes = model[-1].transform(points)
    return model, rows.assign(PC1=axes[:, 0], PC2=axes[:, 1], PC3=axes[:, 2])


def detect(file):
    from sklearn.ensemble import IsolationForest

    model, rows, points = _fitted_to_points(IsolationForest(random_state=0), file)
    rows["score"] = model[-1].score_samples(points)
    return model, rows.assign(flagged=rows["score"] < rows["score"].quantile(0.01))


def main(job, file, folder, *saved):
    model, found = globals()[job](file, *(pickle.loads(Path(path).read_bytes()) for path in saved))
    Path(folder).mkdir(exist_ok=True)
    if model is not None:
        Path(folder, "model.pickle").write_bytes(pickle.dumps(model))
    if isinstance(found, dict):
        Path(folder, "scores.json").write_text(json.dumps(found))
    else:
        found.to_csv(Path(folder, "rows.csv"), index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
