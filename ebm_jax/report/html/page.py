"""Render a run's report as one self-contained HTML page."""

import base64
from collections.abc import Callable, Iterable
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib
from jax import Array
from matplotlib.figure import Figure

import ebm_jax
from ebm_jax.base import Kernel
from ebm_jax.data import Cases, Data, as_rows
from ebm_jax.errors import InputError, import_extra, require_count
from ebm_jax.io.checkpoints.model_file import load, load_ladder, load_schema
from ebm_jax.io.checkpoints.run_directory import read_config
from ebm_jax.io.files import write_atomically
from ebm_jax.models.capabilities import get_visible_units
from ebm_jax.report.html import model_sections, sample_sections
from ebm_jax.report.html.context import Plot, ReportContext
from ebm_jax.report.images import render_figure

_MAX_SAMPLES = 100_000
_FIGURE_SIZES = {"square": (4.2, 3.5), "wide": (11, 1.7)}
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9.5,
    "axes.titlesize": 10,
}
_MODEL_SECTIONS = (
    model_sections.make_training_section,
    model_sections.make_scores_section,
    model_sections.make_features_section,
    model_sections.make_reconstructions_section,
    model_sections.make_ratings_section,
)
_SAMPLE_SECTIONS = (
    sample_sections.make_samples_section,
    sample_sections.make_statistics_section,
    sample_sections.make_mixing_section,
    sample_sections.make_neighbors_section,
)


@matplotlib.rc_context(_STYLE)
def _render_data_url(plot: Plot) -> str:
    figure = Figure(_FIGURE_SIZES[plot.layout], layout="constrained")
    plot.draw(ax=figure.subplots())
    content = render_figure(figure, "png", dpi=150, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"


def _format_cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    if value is None or value != value:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _as_cases(data: Data | Cases | None) -> Cases | None:
    cases = data if data is None or isinstance(data, Cases) else Cases(data)
    return cases and cases._replace(rows=as_rows(cases.rows))


def write_report(
    key: Array,
    folder: str | PathLike,
    data: Data | Cases | None = None,
    *,
    test: Data | Cases | None = None,
    out: str | PathLike | None = None,
    num_samples: int = 1000,
    max_temperatures: int = 8000,
    kernel: Kernel | None = None,
    image_shape: tuple[int, int] | None = None,
    unit_types: Iterable[type] = (),
    on_section: Callable[[str], Any] = lambda title: None,
) -> Path:
    """Write an HTML report on a run, with the sections that apply to its model and data.

    It requires the `report` extra. The page shows some rows of the data.

    Args:
        key: The PRNG key.
        folder: The run directory.
        data: The training rows `(rows, width)`, or `Cases(rows, weights, labels)`.
        test: The held-out rows, in the same form.
        out: The output file. By default `report.html` in the run directory.
        num_samples: The number of samples to draw, at most 100,000.
        max_temperatures: The limit on annealing temperatures, for samples and the log-likelihood.
        kernel: The MCMC kernel. An energy model other than a `Network` needs one to be sampled
            and scored.
        image_shape: The (height, width) of a row, if it is an image that is not square.
        unit_types: The user-defined classes in the model file, as for `load`.
        on_section: Called with the title of each section once it is computed.

    Returns:
        The path of the page.
    """
    jinja2 = import_extra("jinja2", "report", "The HTML report")
    require_count("num_samples", num_samples, minimum=2)
    if num_samples > _MAX_SAMPLES:
        raise InputError(f"num_samples must be at most {_MAX_SAMPLES}, got {num_samples}")
    directory = Path(folder)
    if (config := read_config(directory)) is None:
        raise InputError(f"{directory} is not a run directory")
    unit_types = tuple(unit_types)
    model = load(directory, unit_types=unit_types)
    ladder = load_ladder(directory, unit_types=unit_types)
    options = {"ladder": ladder, "max_temperatures": max_temperatures, "kernel": kernel}
    context = ReportContext(
        key,
        directory,
        model,
        load_schema(directory),
        _as_cases(data),
        _as_cases(test),
        num_samples,
        {name: value for name, value in options.items() if value is not None},
        image_shape,
        unit_types,
    )
    sections = []
    for make_section in _MODEL_SECTIONS + (_SAMPLE_SECTIONS if context.can_sample else ()):
        if section := make_section(context):
            on_section(section.title)
            sections.append(section)

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"format_cell": _format_cell, "render_data_url": _render_data_url}
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    settings = config["settings"] | config.get("sweep_settings", {})
    page = template.render(
        name=directory.resolve().name,
        model_name=settings.get("model") or type(model).__name__,
        sections=sections,
        lacks_data=data is None and get_visible_units(model) is not None,
        lacks_kernel=context.energy_model is not None and not context.can_sample,
        settings={name: x for name, x in settings.items() if x not in (None, [], "auto")},
        versions=config.get("versions", {}),
        device=config.get("device"),
        version=ebm_jax.__version__,
    )
    path = Path(out or directory / "report.html")
    write_atomically(path, page.encode())
    return path
