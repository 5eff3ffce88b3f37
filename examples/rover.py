"""The rover: six states in a row, with rewards of 100 and 40 at the two ends.

Run ``python examples/rover.py`` to print its exact Q and draw it in ``rover.png``.
"""

import sys

import numpy as np

from steepest.rl import MDP


def rover(gamma: float, slip: float = 0.0) -> MDP:
    """The rover moves left or right; with probability ``slip``, it goes the other way."""
    transitions = np.zeros((6, 2, 6))  # (state, action, next state)
    for state in range(1, 5):
        transitions[state, 0, [state - 1, state + 1]] = 1 - slip, slip
        transitions[state, 1, [state - 1, state + 1]] = slip, 1 - slip
    rewards = [100, 0, 0, 0, 0, 40]
    return MDP(
        transitions, rewards, gamma, terminal=[1, 6], states=range(1, 7), actions=["left", "right"]
    )


def main(picture: str = "rover.png") -> None:
    for slip in (0.0, 0.1):
        solution = rover(0.5, slip).solve()
        print(f"gamma 0.5, chance of slipping {slip}")
        for state in range(1, 5):
            left, right = solution.q[state]
            best = solution.policy[state]
            print(f"  state {state + 1}: Q(left) {left:7.4f}, Q(right) {right:7.4f}, so go {best}")

    print("gamma 0.9, from state 4")
    for action in ("left", "right"):
        print(f"  always {action} returns {rover(0.9).policy_values(action)[3]:.1f}")
    print(f"  the rewards 0, 0, 0, 100 return {rover(0.9).discounted_return([0, 0, 0, 100]):.1f}")

    rover(0.5).solve().chart(title="The rover, with γ = 0.5").figure().savefig(picture, dpi=150)
    print(f"Drew {picture}")


if __name__ == "__main__":
    main(*sys.argv[1:])
