from typing import Any

import numpy as np

from steepest.storage.records import Upgrade


def _fill_unused_bases(state: dict[str, Any]) -> None:
    """The products follow from the degree, and a kind of feature that is not used is empty."""
    state.pop("products_", None)
    if "low_" in state:
        state.setdefault("polynomial_columns_", np.empty(0, np.int64))
        state.setdefault("hinges_", np.empty((0, 2)))
        for name in ("polynomial_scales_", "kernel_scales_"):
            state.setdefault(name, np.empty(0))
        for name in ("landmarks_", "whitening_"):
            state.setdefault(name, np.empty((0, 0)))


def _name_the_steps(state: dict[str, Any]) -> None:
    """It was one of scikit-learn's pipelines, with that class's attributes."""
    (_, encoder), (_, expander), (_, learner) = state["steps"]
    state.clear()
    state.update(encoder=encoder, expander=expander, learner=learner)


CLASSES = {
    "ConformalIntervals": "steepest.models.conformal.ConformalIntervals",
    "Predictor": "steepest.models.supervised.Predictor",
    "SupervisedModel": "steepest.models.supervised.SupervisedModel",
    "Target": "steepest.models.target.Target",
    "BasisExpansion": "steepest.models.basis_expansion.BasisExpansion",
    "Blend": "steepest.models.blend.Blend",
    "BlendMember": "steepest.models.blend.BlendMember",
    "LogTarget": "steepest.models.blend.LogTarget",
    "TargetEncoder": "steepest.models.target_encoding.TargetEncoder",
    "TablePipeline": "steepest.models.pipeline.TablePipeline",
}
FROM_FORMAT_1 = {
    "jobs.ErrorSpread": Upgrade(
        "ConformalIntervals",
        defaults={"drift": 0.0, "clock": None, "period": (0.0, 0.0)},
        renamed={
            "predictions": "bin_centres",
            "usual_errors": "bin_mae",
            "scaled_errors": "quantiles",
            "rows": "n_rows",
            "clock": "time_column",
        },
    ),
    "jobs.Predictor": Upgrade(
        "Predictor",
        renamed={"spread": "intervals", "recipe": "description", "typical": "background"},
    ),
    "jobs.SupervisedModel": Upgrade("SupervisedModel", defaults={"training_digest": None}),
    "jobs.Target": Upgrade("Target"),
    "search.Blend": Upgrade("Blend", defaults={"limits": None}, renamed={"limits": "bounds"}),
    "search.Curves": Upgrade(
        "BasisExpansion",
        renamed={
            "multiplied_": "polynomial_columns_",
            "scales_": "polynomial_scales_",
            "stretch_": "kernel_scales_",
            "centres_": "landmarks_",
        },
        then=_fill_unused_bases,
    ),
    "search.LevelMeans": Upgrade(
        "TargetEncoder", renamed={"replaced_": "columns_", "tables_": "encodings_"}
    ),
    "search.LogScale": Upgrade("LogTarget", renamed={"highest": "max_log", "factor": "smearing"}),
    "search.Member": Upgrade("BlendMember", renamed={"scale": "log_target"}),
    "search.TablePipeline": Upgrade("TablePipeline", then=_name_the_steps),
}
