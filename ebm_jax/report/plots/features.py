"""Plots of a model's weights and codes."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from jax.typing import ArrayLike
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from ebm_jax.base import Model
from ebm_jax.data import check_length
from ebm_jax.data.labels import as_label_list
from ebm_jax.errors import InputError, check_shape
from ebm_jax.models import capabilities
from ebm_jax.network import Network
from ebm_jax.report import images
from ebm_jax.report.plots.axes import add_legend, prepare_axes

# Amino acids are grouped by chemistry. The groups also give each nucleotide its own color.
_LETTER_COLORS = {
    "C": "#1b9e77",
    "FWY": "#d9a400",
    "GP": "#d95f02",
    "KRH": "#2166ac",
    "DE": "#c51b2d",
    "STNQU": "#8e44ad",
}
_MIN_RELATIVE_HEIGHT = 0.01


def code_map(codes: ArrayLike, labels: Any = None, ax: Axes | None = None) -> Axes:
    """Scatter two-dimensional codes, colored by label.

    Args:
        codes: An array of shape `(rows, 2)`.
        labels: Class labels, of shape `(rows,)`.
        ax: The axes to draw on.
    """
    points = np.asarray(codes)
    check_shape("codes", points, (None, 2))
    label_list = [None] * len(points) if labels is None else as_label_list(labels)
    check_length(label_list, len(points))
    classes, indices = np.unique(np.array(label_list, str), return_inverse=True)
    ax = prepare_axes(ax)
    # One call draws the points in row order, so no class covers the others.
    ax.scatter(points[:, 0], points[:, 1], c=[f"C{index}" for index in indices], s=3, linewidths=0)
    if labels is not None:
        handles = [ax.plot([], [], "o", color=f"C{index}")[0] for index in range(len(classes))]
        add_legend(ax, handles, classes.tolist(), ncols=2, handletextpad=0, columnspacing=0.5)
    return ax


def pictures(
    rows: ArrayLike,
    shape: tuple[int, int] | None = None,
    ax: Axes | None = None,
    *,
    signed: bool = False,
) -> Axes:
    """Show rows or filters as a grid of images, or as a heat map if they have no image shape.

    Args:
        rows: An array of shape `(rows, width)`.
        shape: The (height, width) of an image. By default it is square.
        ax: The axes to draw on.
        signed: Whether to use a diverging color map centered on zero.
    """
    image = images.grid(rows, shape)
    colormap = colormaps["RdBu_r" if signed else "gray_r"].with_extremes(bad="#b8c4d2")
    is_grid = images.picture_shape(np.shape(rows)[1], shape)
    ax = prepare_axes(ax)
    artist = ax.imshow(image, colormap, aspect=1 if is_grid else "auto", interpolation="nearest")
    if signed:
        limit = np.nanmax(np.abs(image)) or 1
        artist.set_clim(-limit, limit)
    ax.set_anchor("W")
    ax.set_axis_off()
    return ax


@cache
def _make_glyph(letter: str) -> Path:
    """Return the outline of `letter` with unit height, centered on x = 0. A gap is drawn as ∅."""
    font = FontProperties(family="DejaVu Sans", weight="bold")
    outline = TextPath((0, 0), "∅" if letter == "-" else letter, prop=font)
    box = outline.get_extents()
    shift = Affine2D().translate(-box.x0 - box.width / 2, -box.y0)
    return outline.transformed(shift.scale(1 / max(box.width, 0.6 * box.height), 1 / box.height))


def logo(heights: ArrayLike, letters: Sequence[Any], ax: Axes | None = None) -> Axes:
    """Draw a sequence logo. Letters with negative heights are stacked below the axis.

    Args:
        heights: An array of shape `(sites, letters)`, or that array flattened.
        letters: The alphabet.
        ax: The axes to draw on.
    """
    heights = np.reshape(heights, (-1, len(letters)))
    threshold = _MIN_RELATIVE_HEIGHT * abs(heights).max()
    paths = []
    colors = []
    for site, row in enumerate(heights, start=1):
        stack_ends = {True: 0.0, False: 0.0}  # above and below the axis
        for height, letter in sorted(zip(row, letters, strict=True), key=lambda x: abs(x[0])):
            if abs(height) > threshold:
                bottom = stack_ends[height > 0] + min(height, 0)
                stack_ends[height > 0] += height
                transform = Affine2D().scale(0.9, 0.96 * abs(height)).translate(site, bottom)
                paths.append(_make_glyph(str(letter)).transformed(transform))
                colors.append(next((x for k, x in _LETTER_COLORS.items() if letter in k), "0.2"))
    ax = prepare_axes(ax)
    ax.add_collection(PathCollection(paths, facecolors=colors, linewidths=0))
    ax.axhline(0, color="0.6", linewidth=0.6)
    minimum = np.minimum(heights, 0).sum(1).min()
    maximum = np.maximum(heights, 0).sum(1).max()
    ax.set(xlim=(0.4, len(heights) + 0.6), ylim=(1.03 * minimum, 1.03 * maximum or 1))
    ax.locator_params("x", integer=True)
    return ax


def contacts(strengths: ArrayLike, ax: Axes | None = None) -> Axes:
    """Show a contact map, with sites numbered from 1.

    Args:
        strengths: The `(sites, sites)` result of `sequences.coupling_strengths`.
        ax: The axes to draw on.
    """
    matrix = np.maximum(np.asarray(strengths), 0)
    end = len(matrix) + 0.5
    ax = prepare_axes(ax, "site", "site")
    image = ax.imshow(matrix, "Blues", extent=(0.5, end, end, 0.5), interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="coupling strength", shrink=0.8)
    return ax


def find_visible_weights(model: Model) -> np.ndarray | None:
    """Return the matrix into the first hidden layer, else that within the visible one, or None."""
    matrices = capabilities.get_upward_weights(model)
    if not matrices and isinstance(network := capabilities.get_energy_model(model), Network):
        matrices = [coupling.matrix for coupling in network.couplings]
    return np.asarray(matrices[0]) if matrices else None


def spectrum(
    models: Sequence[Model], steps: Sequence[int], ax: Axes | None = None, count: int = 10
) -> Axes:
    """Plot the largest singular values of the first weight matrix during training.

    Args:
        models: Snapshots of one model, as `read_snapshots` returns them.
        steps: The number of updates at each snapshot.
        ax: The axes to draw on.
        count: The number of singular values.
    """
    from sklearn.utils.extmath import randomized_svd

    matrices: list[Any] = [find_visible_weights(model) for model in models]
    if not matrices or any(matrix is None for matrix in matrices):
        raise InputError("models must be a non-empty list of models with a weight matrix")
    values = [randomized_svd(x, min(count, *x.shape), random_state=0)[1] for x in matrices]
    ax = prepare_axes(ax, "updates", "singular value")
    ax.set_prop_cycle(color=colormaps["viridis"](np.linspace(0, 0.9, len(values[0]))))
    ax.plot(steps, values, ".-", markersize=4)
    ax.set_xscale("symlog", linthresh=1)
    return ax
