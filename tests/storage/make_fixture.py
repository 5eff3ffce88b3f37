"""Save models of the current format, with their predictions: python tests/storage/make_fixture.py

Run it once for each new format. The files of a released format must never be made again.
"""

import json
from pathlib import Path

import steepest
from steepest.jobs.cluster import cluster
from steepest.jobs.detect import detect
from steepest.jobs.pca import pca
from steepest.storage import FORMAT

HERE = Path(__file__).parent
PENGUINS = HERE.parents[1] / "examples" / "penguins.csv"


def main():
    def train(target, model, **params):
        return steepest.train(PENGUINS, target, model=model, params=params, diagnose=False).model

    models = {
        "boosting": train("sex", "boosting", n_estimators=5, max_depth=2),
        "forest": train("species", "forest", n_estimators=3, max_depth=3),
        "linear": train("body_mass_g", "linear", degree=1),
        "tree": train("species", "tree", max_depth=2),
        "curves": train("sex", "linear", degree=2, knots=1, landmarks=5),
        "cluster": cluster(PENGUINS, k=3).model,
        "pca": pca(PENGUINS, components=2).model,
        "detect": detect(PENGUINS, drop=["species", "island", "sex"]).model,
    }
    steepest.save(models, HERE / f"format-{FORMAT}.steepest")
    predictions = {
        name: steepest.predict(model, PENGUINS)[::40, 8:].to_dict(as_series=False)
        for name, model in models.items()
    }
    (HERE / f"format-{FORMAT}.json").write_text(json.dumps(predictions) + "\n")


if __name__ == "__main__":
    main()
