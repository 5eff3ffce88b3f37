from typing import Any

from steepest.storage.records import Record, Upgrade


def _upgrade_dqn(state: dict[str, Any]) -> None:
    if learner := state["_learner"]:
        # Optax's leaves: the step count, then each layer's bias and kernel for each moment.
        steps, *leaves = learner["adam"]
        pairs = zip(leaves[::2], leaves[1::2], strict=True)
        moments = [{"bias": bias, "kernel": kernel} for bias, kernel in pairs]
        n_layers = len(learner["weights"])
        fields = {
            "weights": learner["weights"],
            "target_weights": learner["target"],
            "adam_steps": steps,
            "adam_first_moments": moments[:n_layers],
            "adam_second_moments": moments[n_layers:],
            "observation_scaling": learner["units"],
            "reward_scale": learner["reward_unit"],
        }
        state["_learner"] = Record("QLearnerState", fields)
    if state["_replay"]:
        n_envs, transitions = state["_replay"]  # Oldest first.
        capacity = min(state["buffer_size"], 2**30 // transitions.itemsize)
        ring = transitions[-capacity:]
        fields = {"ring": ring, "capacity": capacity, "n_envs": n_envs, "n_added": len(ring)}
        state["_replay"] = Record("ReplayBuffer", fields)


def _upgrade_mdp(state: dict[str, Any]) -> None:
    for name, count in zip(("_states", "_actions"), state["rewards"].shape, strict=True):
        if state[name] is None:
            state[name] = count
    names = {"moves": "transitions", "rewards": "rewards", "ends": "may_end", "gamma": "gamma"}
    state["_tables"] = Record("MDPTables", {new: state.pop(old) for old, new in names.items()})


CLASSES = {
    "AveragePool1D": "steepest.neural.layers.spatial.AveragePool1D",
    "AveragePool2D": "steepest.neural.layers.spatial.AveragePool2D",
    "BatchNorm": "steepest.neural.layers.basic.BatchNorm",
    "Conv1D": "steepest.neural.layers.spatial.Conv1D",
    "Conv2D": "steepest.neural.layers.spatial.Conv2D",
    "Dense": "steepest.neural.layers.basic.Dense",
    "Dropout": "steepest.neural.layers.basic.Dropout",
    "Flatten": "steepest.neural.layers.basic.Flatten",
    "GlobalAveragePool": "steepest.neural.layers.spatial.GlobalAveragePool",
    "LossHistory": "steepest.neural.training.history.LossHistory",
    "MLPClassifier": "steepest.neural.mlp.MLPClassifier",
    "MLPRegressor": "steepest.neural.mlp.MLPRegressor",
    "MaxPool1D": "steepest.neural.layers.spatial.MaxPool1D",
    "MaxPool2D": "steepest.neural.layers.spatial.MaxPool2D",
    "Network": "steepest.neural.network.Network",
    "Normalize": "steepest.neural.layers.basic.Normalize",
    "Residual": "steepest.neural.layers.residual.Residual",
    "Sequential": "steepest.neural.sequential.Sequential",
    "DQN": "steepest.rl.DQN",  # The package gives the install command if the extra is missing.
    "LearningHistory": "steepest.rl.history.LearningHistory",
    "PolicyScore": "steepest.rl.history.PolicyScore",
    "QLearnerState": "steepest.rl.learner_state.QLearnerState",
    "ReplayBuffer": "steepest.rl.replay.ReplayBuffer",
    "Spaces": "steepest.rl.spaces.Spaces",
    "MDP": "steepest.rl.mdp.MDP",
    "MDPTables": "steepest.rl.bellman.MDPTables",
}
FROM_FORMAT_1 = {
    "neural.AveragePool1D": Upgrade("AveragePool1D"),
    "neural.AveragePool2D": Upgrade("AveragePool2D"),
    "neural.BatchNorm": Upgrade("BatchNorm"),
    "neural.Conv1D": Upgrade("Conv1D"),
    "neural.Conv2D": Upgrade("Conv2D"),
    "neural.Dense": Upgrade("Dense"),
    "neural.Dropout": Upgrade("Dropout"),
    "neural.Flatten": Upgrade("Flatten"),
    "neural.GlobalAveragePool": Upgrade("GlobalAveragePool"),
    "neural.History": Upgrade("LossHistory"),
    "neural.MLPClassifier": Upgrade("MLPClassifier", renamed={"_label_dtype": "_multilabel_dtype"}),
    "neural.MLPRegressor": Upgrade("MLPRegressor"),
    "neural.MaxPool1D": Upgrade("MaxPool1D"),
    "neural.MaxPool2D": Upgrade("MaxPool2D"),
    "neural.Network": Upgrade("Network"),
    "neural.Normalize": Upgrade("Normalize"),
    "neural.Residual": Upgrade("Residual"),
    "neural.Sequential": Upgrade(
        "Sequential", renamed={"_unmeasured": "_pending_init", "_fits": "_n_fits"}
    ),
    "rl.DQN": Upgrade(
        "DQN",
        defaults={"learner": None, "replay": None},
        renamed={"learner": "_learner", "replay": "_replay"},
        then=_upgrade_dqn,
    ),
    "rl.Progress": Upgrade("LearningHistory"),
    "rl.Score": Upgrade("PolicyScore"),
    "rl.Spaces": Upgrade("Spaces", renamed={"sizes": "action_sizes", "starts": "action_starts"}),
    "mdp.MDP": Upgrade(
        "MDP", renamed={"states": "_states", "actions": "_actions"}, then=_upgrade_mdp
    ),
}
