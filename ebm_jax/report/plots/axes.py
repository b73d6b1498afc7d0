"""Helpers of all plots. Text that comes from a user is never parsed as mathtext."""

from os import PathLike
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebm_jax.errors import require_choice
from ebm_jax.io.files import write_atomically
from ebm_jax.report.images import render_figure

_MAX_LEGEND_ENTRIES = 20


def prepare_axes(ax: Axes | None, x_label: str = "", y_label: str = "") -> Axes:
    """Return `ax`, or the axes of a new figure, with the given labels."""
    ax = ax or Figure(layout="constrained").subplots()
    for axis, label in (ax.xaxis, x_label), (ax.yaxis, y_label):
        if label:
            axis.set_label_text(label.replace("_", " "), parse_math=False)
    return ax


def add_legend(ax: Axes, handles: list[Any], labels: list[str], **options: Any) -> None:
    """Add a legend whose labels are shown verbatim, even with a `$` or a leading `_`."""
    if len(labels) <= _MAX_LEGEND_ENTRIES:
        for text in ax.legend(handles, labels, fontsize="small", **options).get_texts():
            text.set_parse_math(False)


def save(path: str | PathLike, figure: Any) -> None:
    """Write a figure atomically.

    Args:
        path: The output file, ending in `.png`, `.pdf` or `.svg`.
        figure: A Matplotlib figure, or axes whose figure is written.
    """
    file_format = Path(path).suffix.lower().removeprefix(".")
    require_choice("the file extension", file_format, ("png", "pdf", "svg"))
    write_atomically(path, render_figure(figure.figure, file_format))
