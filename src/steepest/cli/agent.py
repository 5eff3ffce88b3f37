"""``steepest agent``: train a DQN in a Gymnasium environment, and play a saved one."""

import ast
import contextlib
import os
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
    print_json,
    progress,
    say,
)
from steepest.core.errors import SteepestError, require_extra

DEFAULT_STEPS = 300_000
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
    int,
    typer.Option(min=1, max=1_000_000, metavar="N", help="Fresh episodes to score the agent on."),
]
EnvOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--env-option", metavar="NAME=VALUE", help="A keyword for the environment. Repeatable."
    ),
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
        typer.Option(
            min=1,
            metavar="N",
            help=f"Steps to take. Default: {DEFAULT_STEPS:,}, or what a stopped run has left.",
        ),
    ] = None,
    resume: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Go on from a stopped or finished agent.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="A parameter of DQN, such as gamma=0.9. Repeatable."
        ),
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
    options, parameters = _pairs("--env-option", env_options), _pairs("--set", settings)
    with _working("Starting", env) as on_progress:
        from steepest.jobs import agent as job
        from steepest.jobs.outputs import MODEL, REPORT, OutputFolder

        if resume:
            agent = job.load_agent(resume, env, options)
            home = resume if resume.is_dir() else resume.parent
            # A stopped run's folder holds only its agent, and is finished in place.
            is_stopped = agent.steps_ < agent.planned_steps_ and not any(
                (home / name).exists() for name in job.FILES[1:]
            )
            if is_stopped and resume in (home, home / MODEL) and out in (None, home):
                out, force = home, True
        else:
            agent = job.new_agent(str(env), seed, options, parameters)
        if steps is None and agent.steps_ >= agent.planned_steps_:
            steps = DEFAULT_STEPS
        folder = OutputFolder(out, job.folder_name(agent), force, job.FILES)

        def on_saved_early(path: Path) -> None:
            saved, own = shlex.quote(str(path)), shlex.quote(env) if env and ":" in env else ""
            if agent.steps_ < agent.planned_steps_:
                going_on = f"train {own and own + ' '}--resume {saved}"
            else:
                going_on = f"play {saved}{own and ' --env ' + own}"
            note(f"Saved the agent at step {agent.steps_:,}. To go on: steepest agent {going_on}")

        played = job.train(agent, steps, episodes, folder, on_progress, on_saved_early)
    if as_json:
        print_json(played.to_dict() | {"folder": str(folder.path)})
    else:
        played.report().print()
        say(f"\nModel:  {folder.path / MODEL}\nReport: {folder.path / REPORT}")


@app.command()
def play(
    model: ModelFile,
    episodes: Episodes = 100,
    gif: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a typical episode to this GIF file.")
    ] = None,
    env: Annotated[
        str | None,
        typer.Option(
            "--env",
            metavar="ENV",
            help="Play in this environment: an id, or MODULE:ID for your own.",
        ),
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
    options = _pairs("--env-option", env_options)
    with _working("Playing", env) as on_progress:
        from steepest.jobs import agent as job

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


def _pairs(flag: str, texts: list[str] | None) -> dict[str, Any]:
    words = {"true": True, "false": False, "none": None}
    pairs = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals):
            raise SteepestError(f"{flag} takes NAME=VALUE; got {text!r}.")
        try:
            parsed = ast.literal_eval(value)
        except (ValueError, SyntaxError):
            parsed = words.get(value.lower(), value)
        pairs[name.replace("-", "_")] = parsed
    return pairs
