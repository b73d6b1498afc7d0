"""Matplotlib plots. Each draws on `ax`, or on a new figure if it is None, and returns the axes."""

from ebm_jax.report.plots.axes import save
from ebm_jax.report.plots.checks import (
    adversarial,
    autocorrelation,
    components,
    history,
    likelihood,
    one_point,
    two_point,
)
from ebm_jax.report.plots.features import code_map, contacts, logo, pictures, spectrum
from ebm_jax.report.plots.sweeps import curves, recorded_scores, summary

__all__ = [
    "adversarial",
    "autocorrelation",
    "code_map",
    "components",
    "contacts",
    "curves",
    "history",
    "likelihood",
    "logo",
    "one_point",
    "pictures",
    "recorded_scores",
    "save",
    "spectrum",
    "summary",
    "two_point",
]
