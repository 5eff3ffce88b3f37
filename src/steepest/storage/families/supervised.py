from steepest.storage.records import Upgrade

CLASSES = {
    "ErrorSpread": "steepest.jobs.training.ranges.ErrorSpread",
    "Predictor": "steepest.jobs.training.model.Predictor",
    "SupervisedModel": "steepest.jobs.training.model.SupervisedModel",
    "Target": "steepest.jobs.targets.Target",
    "Blend": "steepest.jobs.search.blend.Blend",
    "Curves": "steepest.jobs.search.expansions.Curves",
    "LevelMeans": "steepest.jobs.search.expansions.LevelMeans",
    "LogScale": "steepest.jobs.search.blend.LogScale",
    "Member": "steepest.jobs.search.blend.Member",
    "TablePipeline": "steepest.jobs.search.pipeline.TablePipeline",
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
