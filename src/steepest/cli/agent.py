"""``steepest agent``: train a DQN in a Gymnasium environment, and play a saved one."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from steepest.cli.shared import (
    Force,
    Json,
    ModelFile,
    OutDir,
    Seed,
    command_group,
    note,
    option,
    pairs,
    print_json,
    progress,
    say,
)
from steepest.core.errors import SteepestError, require_extra

app = command_group(
    no_args_is_help=True,
    help="""Train and run a reinforcement-learning agent.

    \b
    Example:
      steepest agent train LunarLander-v3 --out lander
      steepest agent play lander --gif landing.gif
    """,
)
Episodes = Annotated[
    int, option("N", "Fresh episodes to score the agent on. Default: 100.", min=1, max=1_000_000)
]
EnvOptions = Annotated[
    list[str] | None,
    option("NAME=VALUE", "A keyword for the environment. Repeatable.", "--env-option"),
]


@app.command()
def train(
    env: Annotated[
        str | None,
        typer.Argument(
            metavar="ENV", help="A Gymnasium id, or MODULE:ID for an id that MODULE registers."
        ),
    ] = None,
    steps: Annotated[
        int | None,
        option("N", "Steps to take. Default: 300,000, or what a stopped run has left.", min=1),
    ] = None,
    resume: Annotated[
        Path | None, option("MODEL", "Go on from a stopped or finished agent.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        option("NAME=VALUE", "A parameter of DQN, such as gamma=0.9. Repeatable.", "--set"),
    ] = None,
    env_options: EnvOptions = None,
    episodes: Episodes = 100,
    out: OutDir = None,
    force: Force = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train an agent by deep Q-learning. After Ctrl-C it is saved, ready for --resume.

    \b
    Example:
      steepest agent train LunarLander-v3 --out lander
      steepest agent train CartPole-v1 --steps 50000 --set hidden_layer_sizes=64,64
    """
    if env is None and resume is None:
        raise SteepestError("Name an environment, such as LunarLander-v3, or give --resume MODEL.")
    if resume and (settings or seed):
        raise SteepestError(
            "A resumed agent keeps its parameters and seed. Leave out --set and --seed."
        )
    options, parameters = pairs("--env-option", env_options), pairs("--set", settings)
    with _working("Starting", env) as on_progress:
        from steepest.cli.delivery import show
        from steepest.jobs.agent import run as job
        from steepest.jobs.outputs import MODEL, REPORT, RESULT, OutputFolder
        from steepest.neural import DivergedError

        finished = (REPORT, RESULT, job.GIF)
        if resume:
            agent = job.load_agent(resume, env, options)
            home = resume if resume.is_dir() else resume.parent
            # A stopped run's folder holds only its agent, and is finished in place.
            is_stopped = agent.steps_ < agent.planned_steps_ and not any(
                (home / name).exists() for name in finished
            )
            if is_stopped and resume in (home, home / MODEL) and out in (None, home):
                out, force = home, True
        else:
            agent = job.new_agent(env, seed, options, parameters)
        name = re.sub(r"[^\w-]+", "-", str(agent.env).rpartition(":")[2])[:60] + "-agent"
        folder, updates = OutputFolder(out, name, force, (MODEL, *finished)), agent.updates_
        try:
            result = job.train_agent(agent, steps=steps, episodes=episodes, on_progress=on_progress)
            path = result.save(folder)
        except BaseException as error:
            if agent.updates_ > updates and not isinstance(error, DivergedError):
                # Even --force replaces a whole result only with another.
                is_taken = (folder.path / REPORT).exists()
                _save_early(agent, OutputFolder(None, name) if is_taken else folder, env)
            raise
    show(result, as_json, path)


def _save_early(agent: Any, folder: Any, env: str | None) -> None:
    from steepest.jobs.outputs import MODEL
    from steepest.storage import save

    with folder.writing() as stage:
        save(agent, stage / MODEL)
    saved, own = shlex.quote(str(folder.path)), shlex.quote(env) if env and ":" in env else ""
    if agent.steps_ < agent.planned_steps_:
        going_on = f"train {own and own + ' '}--resume {saved}"
    else:
        going_on = f"play {saved}{own and ' --env ' + own}"
    note(f"Saved the agent at step {agent.steps_:,}. To go on: steepest agent {going_on}")


@app.command()
def play(
    model: ModelFile,
    episodes: Episodes = 100,
    gif: Annotated[Path | None, option("FILE", "Write a typical episode to this GIF file.")] = None,
    env: Annotated[
        str | None,
        option("ENV", "Play in this environment: an id, or MODULE:ID for your own.", "--env"),
    ] = None,
    env_options: EnvOptions = None,
    force: Force = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Play fresh episodes with a saved agent, and give its mean return with a 95% interval.

    \b
    Example:
      steepest agent play lander --gif landing.gif
      steepest agent play lander --env-option enable_wind=true
    """
    from steepest.jobs.outputs import check_output_file

    if gif:
        if gif.suffix.lower() != ".gif":
            raise SteepestError(f"--gif needs a file name that ends in .gif; got {gif}.")
        if gif.exists() and not force:
            raise SteepestError(
                f"{gif} exists. Choose another --gif, or add --force to replace it."
            )
        check_output_file(gif, force, [model])
    options = pairs("--env-option", env_options)
    with _working("Playing", env) as on_progress:
        from steepest.jobs.agent import run as job

        played = job.play(job.load_agent(model, env, options), episodes, seed, on_progress)
        if gif:
            played.animate().save(gif)
    if as_json:
        print_json(played.to_dict() | {"gif": gif and str(gif)})
    else:
        played.report().print()
        if gif:
            say(f"\nAnimation: {gif}")


@contextlib.contextmanager
def _working(title: str, env: str | None) -> Iterator[Callable[..., None]]:
    """Draw with no display, and keep whatever an environment prints off standard output."""
    require_extra("neural", "An agent", "gymnasium", "jax", "optax", "equinox")
    for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER", "PYGAME_HIDE_SUPPORT_PROMPT"):
        os.environ.setdefault(name, "dummy")
    if env and ":" in env:  # The user's module is most often in the present folder.
        sys.path.append(os.getcwd())
    with progress(title) as on_progress, contextlib.redirect_stdout(sys.stderr):
        yield on_progress
