"""``steepest agent``: train a DQN in a Gymnasium environment, and play a saved one."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from steepest.cli import options as shared
from steepest.cli.console import ProgressReporter, print_err, print_json, print_out, progress
from steepest.cli.options import command_group, option, parse_keywords
from steepest.cli.output import print_result
from steepest.core.errors import SteepestError
from steepest.core.run_files import MODEL_FILE, REPORT_FILE, RESULT_FILE
from steepest.jobs.outputs import OutputFolder, check_output_file

if TYPE_CHECKING:
    from steepest.rl import DQN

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
    out: shared.OutDir = None,
    force: shared.Force = False,
    seed: shared.Seed = 0,
    as_json: shared.Json = False,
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
    options = parse_keywords("--env-option", env_options)
    params = parse_keywords("--set", settings)
    with _environment_session("Starting", env) as on_progress:
        from steepest.jobs.agent import run as job
        from steepest.jobs.agent.result import ANIMATION_FILE
        from steepest.neural import DivergedError

        result_files = (REPORT_FILE, RESULT_FILE, ANIMATION_FILE)
        if resume:
            agent = job.load_agent(resume, env, options)
            old_folder = resume if resume.is_dir() else resume.parent
            # A stopped run's folder holds only its agent, and is finished in place.
            has_result = any((old_folder / name).exists() for name in result_files)
            is_stopped = agent.steps_ < agent.planned_steps_ and not has_result
            is_folders_model = resume in (old_folder, old_folder / MODEL_FILE)
            if is_stopped and is_folders_model and out in (None, old_folder):
                out, force = old_folder, True
        else:
            agent = job.new_agent(env, seed, options, params)
        name = re.sub(r"[^\w-]+", "-", str(agent.env).rpartition(":")[2])[:60] + "-agent"
        folder = OutputFolder(out, name, force, (MODEL_FILE, *result_files))
        updates_before = agent.updates_
        try:
            result = job.train_agent(agent, steps=steps, episodes=episodes, on_progress=on_progress)
            path = result.save(folder)
        except BaseException as error:
            if agent.updates_ > updates_before and not isinstance(error, DivergedError):
                # Even with --force, an unfinished agent does not replace a finished result.
                has_result = (folder.path / REPORT_FILE).exists()
                _save_interrupted(agent, OutputFolder(None, name) if has_result else folder, env)
            raise
    print_result(result, as_json, path)


def _save_interrupted(agent: "DQN", folder: OutputFolder, env: str | None) -> None:
    from steepest.storage import save

    with folder.writing() as staging:
        save(agent, staging / MODEL_FILE)
    # The file does not hold the module of a user's own environment, so it must be named again.
    own_env = [env] if env and ":" in env else []
    if agent.steps_ < agent.planned_steps_:
        arguments = ["train", *own_env, "--resume", str(folder.path)]
    else:
        arguments = ["play", str(folder.path), *(["--env", *own_env] if own_env else [])]
    command = shlex.join(["steepest", "agent", *arguments])
    print_err(f"Saved the agent at step {agent.steps_:,}. To go on: {command}")


@app.command()
def play(
    model: shared.ModelFile,
    episodes: Episodes = 100,
    gif: Annotated[Path | None, option("FILE", "Write a typical episode to this GIF file.")] = None,
    env: Annotated[
        str | None,
        option("ENV", "Play in this environment: an id, or MODULE:ID for your own.", "--env"),
    ] = None,
    env_options: EnvOptions = None,
    force: shared.Force = False,
    seed: shared.Seed = 0,
    as_json: shared.Json = False,
) -> None:
    """Play fresh episodes with a saved agent, and give its mean return with a 95% interval.

    \b
    Example:
      steepest agent play lander --gif landing.gif
      steepest agent play lander --env-option enable_wind=true
    """
    if gif:
        if gif.suffix.lower() != ".gif":
            raise SteepestError(f"--gif needs a file name that ends in .gif; got {gif}.")
        if gif.exists() and not force:
            raise SteepestError(
                f"{gif} exists. Choose another --gif, or add --force to replace it."
            )
        check_output_file(gif, force, [model])
    options = parse_keywords("--env-option", env_options)
    with _environment_session("Playing", env) as on_progress:
        from steepest.jobs.agent import run as job

        agent = job.load_agent(model, env, options)
        evaluation = job.evaluate_agent(agent, episodes, seed, on_progress)
        if gif:
            evaluation.animate().save(gif)
    if as_json:
        print_json(evaluation.to_dict() | {"gif": gif and str(gif)})
    else:
        evaluation.report().print()
        if gif:
            print_out(f"\nAnimation: {gif}")


@contextlib.contextmanager
def _environment_session(title: str, env: str | None) -> Iterator[ProgressReporter]:
    """Draw with no display, and keep whatever an environment prints off standard output."""
    for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER", "PYGAME_HIDE_SUPPORT_PROMPT"):
        os.environ.setdefault(name, "dummy")
    if env and ":" in env:  # The user's module is most often in the working directory.
        sys.path.append(os.getcwd())
    with progress(title) as on_progress, contextlib.redirect_stdout(sys.stderr):
        yield on_progress
