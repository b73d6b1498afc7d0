"""Load results files, and format their values as Markdown."""

import json
from typing import Any

from experiments.common import RESULTS_DIRECTORY


def load_results(name: str) -> dict[str, Any]:
    return json.loads((RESULTS_DIRECTORY / f"{name}.json").read_text())


def format_table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def format_metric(results: dict[str, Any], name: str) -> str:
    if name.endswith("error_rate"):
        return f"{results[name]:.2%}"
    if name != "log_likelihood":
        return f"{results[name]:.2f}"
    estimates = [
        f"{method.upper()} {results[method]['value']:.2f} ± {results[method]['standard_error']:.2f}"
        for method in ("ais", "raise")
    ]
    return ", ".join(estimates if results["converged"] else [*estimates, "not converged"]).replace(
        "-", "−"
    )


def format_number(value: float, format_spec: str = ".2f") -> str:
    return f"{value:{format_spec}}".replace("-", "−")


def format_interval(row: dict[str, Any], name: str, format_spec: str = ".2f") -> str:
    """Format a mean over seeds and its confidence interval, from a row of a sweep's summary."""
    return (
        f"{format_number(row[name], format_spec)} ± {row[f'{name}_ci']:{format_spec}}"
        if name in row
        else "diverged"
    )
