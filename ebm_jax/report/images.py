"""Tile rows and filters into image grids."""

import io
import math
from collections.abc import Mapping
from functools import reduce
from os import PathLike
from typing import Any

import numpy as np
from jax.typing import ArrayLike
from matplotlib import colormaps
from matplotlib.figure import Figure

from ebm_jax.base import Model
from ebm_jax.errors import InputError, require_choice
from ebm_jax.io.files import write_atomically
from ebm_jax.models import capabilities

__all__ = ["filters", "grid", "picture_shape", "save"]

MAX_PICTURES = 10_000


def picture_shape(width: int, shape: tuple[int, int] | None = None) -> tuple[int, int] | None:
    """Validate or infer the image shape of a row.

    Args:
        width: The number of values in a row.
        shape: The image's (height, width), if known.

    Returns:
        `shape` if given. Otherwise a square shape, or None if `width` is not a perfect square.
    """
    if shape is None:
        side = math.isqrt(width)
        return (side, side) if side * side == width else None
    if min(shape) < 1 or math.prod(shape) != width:
        raise InputError(f"image shape {shape} does not match the {width} values of a row")
    return shape


def grid(rows: ArrayLike, shape: tuple[int, int] | None = None) -> np.ndarray:
    """Tile rows into one image, with a border of NaN between tiles.

    Args:
        rows: An array of shape `(rows, width)`.
        shape: The (height, width) of a tile. By default it is square.

    Returns:
        A 2-D array. It is `rows` itself if no `shape` is given and none can be inferred.

    Examples:
        >>> ebm.images.grid(np.zeros((4, 9))).shape
        (7, 7)
    """
    rows = np.asarray(rows, np.float32)
    if (shape := picture_shape(rows.shape[1], shape)) is None:
        return rows
    column_count = math.ceil(math.sqrt(len(rows)))
    padding = (0, -len(rows) % column_count), (0, 1), (0, 1)
    tiles = np.pad(rows.reshape(-1, *shape), padding, constant_values=np.nan)
    pixels = tiles.reshape(-1, column_count, *tiles.shape[1:]).swapaxes(1, 2)
    return pixels.reshape(-1, column_count * (shape[1] + 1))[:-1, :-1]


def filters(model: Model, count: int = 64, *, layer: int = 1) -> np.ndarray:
    """Return the filters of the hidden units with the largest weight norms.

    In layer 1 a filter is the unit's weight vector. In a higher layer it is the product of the
    weight matrices up to that layer, which ignores the nonlinearities between them.

    Args:
        model: A model with weight matrices into its hidden layers.
        count: The maximum number of filters.
        layer: The hidden layer, counted from 1.

    Returns:
        An array of shape `(filters, width)`, largest norm first. Each row is scaled to [−1, 1].
    """
    if not (matrices := capabilities.get_upward_weights(model)):
        raise InputError("this model has no hidden units with a weight matrix")
    require_choice("layer", layer, range(1, len(matrices) + 1))
    weights = reduce(np.matmul, map(np.asarray, matrices[:layer])).T
    largest = weights[np.argsort(-np.linalg.norm(weights, axis=1))[:count]]
    return largest / np.maximum(np.abs(largest).max(axis=1, keepdims=True), 1e-12)


def render_figure(figure: Figure, file_format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, **options)
    return buffer.getvalue()


def save(
    path: str | PathLike, panels: Mapping[str, ArrayLike], shape: tuple[int, int] | None = None
) -> None:
    """Write a PNG with one titled `grid` per panel.

    Args:
        path: The output file.
        panels: Maps each title to an array of shape `(rows, width)`.
        shape: The (height, width) of a tile. By default it is square.
    """
    grids = {title: grid(rows, shape) for title, rows in panels.items()}
    figure = Figure(figsize=(4 * len(grids), 4.3), layout="constrained")
    colormap = colormaps["gray"].with_extremes(bad="steelblue")
    for index, (title, image) in enumerate(grids.items(), start=1):
        ax = figure.add_subplot(1, len(grids), index)
        ax.imshow(image, colormap, interpolation="nearest")
        ax.set_title(title, parse_math=False)
        ax.set_axis_off()
    pixel_count = max(max(image.shape) for image in grids.values())
    write_atomically(path, render_figure(figure, "png", dpi=min(max(130, pixel_count // 2), 1500)))
