from steepest.storage.records import Upgrade

CLASSES = {
    "ErrorSpread": "steepest.models.conformal.ErrorSpread",
    "Predictor": "steepest.models.supervised.Predictor",
    "SupervisedModel": "steepest.models.supervised.SupervisedModel",
    "Target": "steepest.models.target.Target",
    "Blend": "steepest.models.blend.Blend",
    "Curves": "steepest.models.expansions.Curves",
    "LevelMeans": "steepest.models.expansions.LevelMeans",
    "LogScale": "steepest.models.blend.LogScale",
    "Member": "steepest.models.blend.Member",
    "TablePipeline": "steepest.models.pipeline.TablePipeline",
}
FROM_FORMAT_1 = {
    "jobs.ErrorSpread": Upgrade(
        "ErrorSpread", defaults={"drift": 0.0, "clock": None, "period": (0.0, 0.0)}
    ),
    "jobs.Predictor": Upgrade("Predictor"),
    "jobs.SupervisedModel": Upgrade("SupervisedModel", defaults={"training_digest": None}),
    "jobs.Target": Upgrade("Target"),
    "search.Blend": Upgrade("Blend", defaults={"limits": None}),
    "search.Curves": Upgrade("Curves"),
    "search.LevelMeans": Upgrade("LevelMeans"),
    "search.LogScale": Upgrade("LogScale"),
    "search.Member": Upgrade("Member"),
    "search.TablePipeline": Upgrade("TablePipeline"),
}
