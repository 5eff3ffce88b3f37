"""Record an episode as a GIF, with no display."""

import base64
import io
import os
from dataclasses import dataclass, field

import gymnasium
import numpy as np
from PIL import Image

from steepest.core.errors import MissingExtraError, SteepestError
from steepest.core.files import atomic_write
from steepest.rl.environments import INSTALL_LANDER, EnvBatch
from steepest.rl.episodes import Policy, play

_MAX_FRAMES = 240
_MAX_FRAME_SIZE = (600, 600)
_MAX_FPS = 25  # Browsers slow down a GIF that asks for much more.


@dataclass
class Animation:
    """The bytes of a GIF file, and the return and length of the episode in it."""

    gif: bytes = field(repr=False)
    episode_return: float
    steps: int

    def save(self, path: str | os.PathLike[str]) -> None:
        with atomic_write(path) as temporary:
            temporary.write_bytes(self.gif)

    def _repr_html_(self) -> str:
        encoded = base64.b64encode(self.gif).decode()
        return f'<img alt="An episode" src="data:image/gif;base64,{encoded}">'


def record(envs: EnvBatch, policy: Policy, seed: int) -> Animation:
    """Play one episode in the one environment of ``envs``. A long one is sped up."""
    [env] = envs.envs
    fps = env.metadata.get("render_fps") or _MAX_FPS
    stride = first_stride = max(1, round(fps / _MAX_FPS))
    frames: list[Image.Image] = []
    step = 0

    def on_step() -> None:
        nonlocal step, stride
        if step % stride == 0:
            frames.append(_render(env))
        if len(frames) > _MAX_FRAMES:
            del frames[1::2]
            stride *= 2
        step += 1

    episode = play(envs, policy, [seed], on_step=on_step)
    frames.append(_render(env))
    milliseconds = [max(20, round(1000 * first_stride / fps))] * (len(frames) - 1) + [1000]
    return Animation(gif=_encode_gif(frames, milliseconds), episode_return=episode.mean, steps=step)


def _render(env: gymnasium.Env) -> Image.Image:
    try:
        pixels = env.render()
    except gymnasium.error.DependencyNotInstalled:
        raise MissingExtraError(f"Drawing needs the 'lander' extra. {INSTALL_LANDER}") from None
    if not (isinstance(pixels, np.ndarray) and pixels.ndim == 3 and pixels.shape[2] in (3, 4)):
        raise SteepestError("The environment's render() must return an array (height, width, 3).")
    frame = Image.fromarray(np.ascontiguousarray(pixels[..., :3], np.uint8))
    frame.thumbnail(_MAX_FRAME_SIZE)
    return frame


def _encode_gif(frames: list[Image.Image], milliseconds: list[int]) -> bytes:
    """Each frame keeps its exact colours if it has few, as drawings do."""
    first, *rest = (frame.quantize(255, Image.Quantize.FASTOCTREE) for frame in frames)
    file = io.BytesIO()
    first.save(
        file,
        "GIF",
        save_all=True,
        append_images=rest,
        duration=milliseconds,
        loop=0,
        optimize=False,
    )
    return file.getvalue()
