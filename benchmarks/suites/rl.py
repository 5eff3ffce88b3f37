"""Deep Q-learning against Stable-Baselines3 and SBX, its returns, and large decision processes."""

import functools
import tempfile
import time

import numpy as np
from scipy import sparse

import steepest
from benchmarks import decision_processes
from benchmarks.harness import OURS, duration, extra_memory, race, ratio_row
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

    train_freq, updates = (4, 1) if n_envs == 1 else (16, 32)
    model = library.DQN(
        "MlpPolicy",
        make_vec_env(env, n_envs, seed=0),
        policy_kwargs={"net_arch": [64, 64]},
        batch_size=64,
        train_freq=train_freq,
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
    contenders = {OURS: functools.partial(DQN(env, **same).learn, STEPS)}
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


def acting(env="LunarLander-v3"):
    """Save an agent with layers of 128 and 128, load it, and ask it for one action."""
    import stable_baselines3 as peer

    from steepest.rl import DQN

    ours = DQN(env, eval_episodes=0).learn(8)
    theirs = peer.DQN("MlpPolicy", env, policy_kwargs={"net_arch": [128, 128]}, buffer_size=1000)
    with tempfile.TemporaryDirectory() as folder:
        a, b, name = f"{folder}/a.steepest", f"{folder}/b.zip", "Stable-Baselines3"
        saves = race({OURS: lambda: steepest.save(ours, a), name: lambda: theirs.save(b)})
        loads = race({OURS: lambda: steepest.load(a), name: lambda: peer.DQN.load(b)})
    observation, _ = ours.make_env().reset(seed=0)
    acts = {
        OURS: functools.partial(loads[OURS].result.act, observation),
        name: functools.partial(loads[name].result.predict, observation, deterministic=True),
    }
    timings = {"Save": saves, "Load": loads, "One action": race(acts, 3, 200)}
    return [ratio_row(*pair) for pair in timings.items()]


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
    """The lander after 100,000 steps, with its options changed in turn."""
    from steepest.rl import DQN

    for change in ({}, {"double": True}, {"double": True, "dueling": True}, {"n_steps": 1}):
        agents = (DQN("LunarLander-v3", seed, **change).learn(100_000) for seed in range(10, 30))
        means = np.array([agent.evaluate(30, 0).mean for agent in agents])
        yield {
            "Change": str(change or "none"),
            "Mean return of 20 seeds": f"{means.mean():.0f}",
            "Standard error": f"{means.std(ddof=1) / np.sqrt(len(means)):.0f}",
        }


def against_quantecon(shape, states, gamma, methods):
    """Build and solve. In brackets is the Bellman equation's largest error."""
    from quantecon.markov import DiscreteDP

    arguments = getattr(decision_processes, shape)(states, gamma)
    transitions, rewards = arguments[0], arguments[1].copy()
    pairs = ()
    if sparse.issparse(
        transitions
    ):  # There, a terminal state is one that stays put and pays nothing.
        pairs = np.divmod(np.arange(rewards.size), rewards.shape[1])
        ended = np.isin(pairs[0], arguments[3:])
        stays = sparse.csr_array(
            (1.0 * ended, (np.arange(rewards.size), pairs[0])), transitions.shape
        )
        transitions = sparse.csr_matrix(sparse.diags_array(1.0 * ~ended) @ transitions + stays)
        rewards = rewards.ravel() * ~ended

    def theirs(method):
        process = DiscreteDP(rewards, transitions, gamma, *pairs)
        return process.solve(method, epsilon=1e-8, max_iter=10**5).v

    def error(values):
        return np.abs(
            (rewards + gamma * (transitions @ values)).reshape(states, -1).max(1) - values
        ).max()

    contenders = {OURS: lambda: MDP(*arguments).solve().values}
    contenders |= {f"QuantEcon {one}": functools.partial(theirs, one) for one in methods}
    timings = race(contenders, *((3, 10) if states <= 100 else (1,)))
    return [ratio_row(f"{shape}, {states:,} states, γ = {gamma}", timings, error)]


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
    "acting": acting,
    **{
        f"solve-{process[0]}-{process[1]}": functools.partial(against_quantecon, *process)
        for process in (
            ("dense", 20, 0.95, ("pi", "mpi")),
            ("dense", 1000, 0.95, ("pi", "mpi")),
            ("grid", 100, 0.99, ("mpi",)),
            ("grid", 40_000, 0.99, ("mpi",)),
            ("chain", 2000, 0.999, ("mpi",)),
            ("scattered", 100, 0.99, ("pi", "mpi")),
            ("scattered", 100_000, 0.99, ("mpi",)),
        )
    },
    "mdp-scattered": functools.partial(solving, "scattered", 0.99),
    "mdp-grid": functools.partial(solving, "grid", 0.99),
    "mdp-chain": functools.partial(solving, "chain", 1),
}
