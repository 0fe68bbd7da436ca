"""Turns what a renderer gives into pixels, and writes those as a GIF or an MP4."""

import io
import itertools
import math
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from PIL import Image

from purejaxppo.errors import InputError, needing_extra
from purejaxppo.system.files import local_path, replacing

_LEAST_SIDE = 300  # pixels; a smaller picture is enlarged
_MOST_FPS = {".gif": 34, ".mp4": 60}  # viewers slow a faster GIF down


def checked_path(path: Any) -> Path:
    if local_path(path).suffix.lower() not in _MOST_FPS:
        raise InputError(f"A video's name must end in .gif or .mp4, and {path} does not.")
    return local_path(path)


def stride(path: Path, fps: float) -> int:
    """Steps for each frame, so that the episode plays at its own speed."""
    return math.ceil(fps / _MOST_FPS[path.suffix.lower()])


def write(path: Path, drawings: Iterator[Any], fps: float) -> None:
    pictures = map(_picture, drawings)
    first = next(pictures)
    zoom = max(1, _LEAST_SIDE // max(first.size))
    size = tuple(side * zoom + side * zoom % 2 for side in first.size)  # H.264 needs even sides
    frames = (x.resize(size, Image.Resampling.NEAREST) for x in itertools.chain([first], pictures))  # type: ignore[arg-type]
    with replacing(path) as scratch:
        if path.suffix.lower() == ".gif":
            timing = {"duration": 10 * round(100 / fps), "loop": 0}
            next(frames).save(scratch, "GIF", save_all=True, append_images=frames, **timing)
        else:
            _write_mp4(scratch, frames, size, fps)


def _write_mp4(path: Path, frames: Iterator[Image.Image], size: Any, fps: float) -> None:
    """Not with imageio's writer, which forks, and a process that runs JAX must not."""
    with needing_extra("An MP4", "video"):
        from imageio_ffmpeg import get_ffmpeg_exe
    source = f"-f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {fps} -i -"
    options = f"-y -v error {source} -c:v libx264 -crf 18 -pix_fmt yuv420p -f mp4".split()
    command = [get_ffmpeg_exe(), *options, path.absolute()]
    with suppress(BrokenPipeError), subprocess.Popen(command, stdin=PIPE) as ffmpeg:
        assert ffmpeg.stdin is not None
        ffmpeg.stdin.writelines(frame.tobytes() for frame in frames)
    if ffmpeg.returncode:
        raise OSError(f"ffmpeg failed with code {ffmpeg.returncode}.")


def _picture(drawing: Any) -> Image.Image:
    """From an array, SVG text, or matplotlib's figure or (figure, axes)."""
    if isinstance(drawing, tuple) and drawing and isinstance(drawing[0], Artist):
        drawing = drawing[0]
    if isinstance(drawing, Artist):
        from matplotlib import pyplot

        figure: Any = drawing.figure or drawing
        file = io.BytesIO()
        figure.savefig(file, format="png", dpi=80, pil_kwargs={"compress_level": 0})
        pyplot.close(figure)
        return Image.open(file).convert("RGB")
    if isinstance(drawing, str) and "<svg" in drawing:
        with needing_extra("A renderer that gives SVG", "video"):
            from resvg_py import svg_to_bytes
        fonts: Any = {"font_dirs": [f"{mpl.get_data_path()}/fonts/ttf"], "skip_system_fonts": True}
        png = svg_to_bytes(drawing, background="white", dpi=96, serif_family="DejaVu Sans", **fonts)
        return Image.open(io.BytesIO(png)).convert("RGB")
    pixels = np.asarray(drawing)
    is_image = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4))
    if not is_image or pixels.dtype.kind not in "biuf":
        found = f"an array of shape {pixels.shape}" if pixels.ndim else type(drawing).__name__
        raise InputError(
            f"render must return an image of shape (height, width, 3) or a matplotlib figure, "
            f"not {found}."
        )
    if pixels.dtype.kind in "bf" and pixels.max() <= 1:
        pixels = pixels * 255.0
    pixels = np.clip(pixels, 0, 255).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).convert("RGB")
