"""Fit AutoGluon and write its predictions. It pins older libraries than ours, so this script runs
in an environment of its own: ``python autogluon_peer.py FOLDER TARGET regression|classes THREADS``.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from autogluon.tabular import TabularPredictor


def main(folder: Path, target: str, task: str, threads: int) -> None:
    learn, score = (pd.read_parquet(folder / f"{part}.parquet") for part in ("learn", "score"))
    is_regression = task == "regression"
    classes = "binary" if learn[target].nunique() == 2 else "multiclass"
    start = time.perf_counter()
    predictor = TabularPredictor(
        target,
        problem_type="regression" if is_regression else classes,
        eval_metric="root_mean_squared_error" if is_regression else "log_loss",
        path=str(folder / "models"),
        verbosity=0,
    ).fit(learn, time_limit=60, num_bag_folds=5, num_cpus=threads)
    seconds = time.perf_counter() - start
    rows = score.drop(columns=target)
    found = predictor.predict(rows).to_frame() if is_regression else predictor.predict_proba(rows)
    found.rename(columns=str).to_parquet(folder / "predictions.parquet")
    summary = {"seconds": seconds, "models": predictor.model_names()}
    (folder / "summary.json").write_text(json.dumps(summary))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4]))
