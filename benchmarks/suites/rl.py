"""Deep Q-learning against Stable-Baselines3 and SBX, its returns, and large decision processes."""

import functools
import time

from benchmarks import decision_processes
from benchmarks.harness import OURS, duration, extra_memory, race
from steepest.rl import MDP

STEPS = 3072
SLOW_STEPS = 512  # For a peer with one environment.
EPSILON = 0.1
# The steps at which each environment is scored, and the mean return that is wanted at the last.
GOALS = {
    "LunarLander-v3": ((100_000, 300_000), 200),
    "CartPole-v1": ((100_000,), 475),
    "Acrobot-v1": ((100_000,), -100),
}


def _peer(library, env, n_envs):
    """With 8 environments, a peer gets our own schedule: 128 steps, then 32 updates."""
    from stable_baselines3.common.env_util import make_vec_env

    turns, updates = (4, 1) if n_envs == 1 else (16, 32)
    model = library.DQN(
        "MlpPolicy",
        make_vec_env(env, n_envs, seed=0),
        policy_kwargs={"net_arch": [64, 64]},
        batch_size=64,
        train_freq=turns,
        gradient_steps=updates,
        learning_rate=1e-3,
        learning_starts=128,
        buffer_size=100_000,
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        seed=0,
    )
    return lambda: model.learn(SLOW_STEPS if n_envs == 1 else STEPS, reset_num_timesteps=False)


def speed(env):
    import sbx
    import stable_baselines3
    import torch

    from steepest.rl import DQN

    torch.set_num_threads(1)  # A second thread costs more than it gives on so small a network.
    same = {"hidden_layer_sizes": (64, 64), "batch_size": 64, "update_every": 4, "eval_episodes": 0}
    same |= {"learning_starts": 128, "exploration_steps": 1, "final_epsilon": EPSILON}
    plain = DQN(env, double=False, dueling=False, n_steps=1, **same)
    contenders = {
        OURS: functools.partial(plain.learn, STEPS),
        f"{OURS}, with its default options": functools.partial(DQN(env, **same).learn, STEPS),
    }
    for name, library in (("Stable-Baselines3", stable_baselines3), ("SBX", sbx)):
        contenders[f"{name}, 1 environment"] = _peer(library, env, 1)
        contenders[f"{name}, 8 environments"] = _peer(library, env, 8)
    timings = race(contenders)
    rates = {
        name: (SLOW_STEPS if name.endswith("1 environment") else STEPS) / timing.seconds
        for name, timing in timings.items()
    }
    fastest = max(rate for name, rate in rates.items() if not name.startswith(OURS))
    return [
        {
            env: name,
            "Steps a second": f"{rates[name]:,.0f}",
            "Ratio to fastest peer": f"{rates[name] / fastest:.2f}x",
            "First call": duration(timing.first),
        }
        for name, timing in timings.items()
    ]


def returns(env, seed):
    from steepest.rl import DQN

    stops, goal = GOALS[env]
    agent, rows = DQN(env, seed), []
    for steps in stops:
        score = agent.learn(steps - agent.steps_).evaluate(100, seed)
        rows.append(
            {
                "Environment": env,
                "Seed": str(seed),
                "Steps": f"{steps:,}",
                "Mean return": f"{score.mean:.1f}",
                "95% interval": "{:.1f} to {:.1f}".format(*score.interval),
                "Goal": str(goal),
            }
        )
    return rows


def options():
    """The lander after 100,000 steps, with each of the three options turned off in turn."""
    from steepest.rl import DQN

    for change in ({}, {"double": False}, {"dueling": False}, {"n_steps": 1}):
        agents = (DQN("LunarLander-v3", seed, **change).learn(100_000) for seed in range(3))
        means = ", ".join(f"{agent.evaluate(30, 0).mean:.0f}" for agent in agents)
        yield {"Change": str(change or "none"), "Mean return, seeds 0 to 2": means}


def _solver(shape, states, gamma):
    make = getattr(decision_processes, shape)
    MDP(*make(2500, gamma)).solve()
    arguments = make(states, gamma)
    return lambda: MDP(*arguments).solve()


def solving(shape, gamma):
    rows = []
    for states in (250_000, 1_000_000):
        transitions = getattr(decision_processes, shape)(states, gamma)[0].nnz
        solve, start = _solver(shape, states, gamma), time.perf_counter()
        solve()
        seconds = time.perf_counter() - start
        megabytes = extra_memory(_solver, shape, states, gamma)
        rows.append(
            {
                "Process": f"{shape}, γ = {gamma}",
                "States": f"{states:,}",
                "Transitions": f"{transitions:,}",
                "Time": duration(seconds),
                "Extra memory": f"{megabytes:,.0f} MB",
                "Bytes a transition": f"{megabytes * 1e6 / transitions:.0f}",
            }
        )
    return rows


CASES = {
    **{f"speed-{env}": functools.partial(speed, env) for env in ("LunarLander-v3", "CartPole-v1")},
    **{
        f"returns-{env}-{seed}": functools.partial(returns, env, seed)
        for env in GOALS
        for seed in range(5)
    },
    "options": options,
    "mdp-scattered": functools.partial(solving, "scattered", 0.99),
    "mdp-grid": functools.partial(solving, "grid", 0.99),
    "mdp-chain": functools.partial(solving, "chain", 1),
}
