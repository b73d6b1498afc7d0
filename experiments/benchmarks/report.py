"""Statistics derived from a benchmark's results, and its cells in the table."""

import statistics
from typing import Any

from experiments.benchmarks.timing import EBM_JAX, MIXED

HEADER = ["Work", "Time", "Fastest peer", "Ratio", "Of peak", "Mixed", "Compile", "MB", "Gap"]
EMPTY_CELL = "–"
_TIME_UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}


def find_fastest_peer(row: dict[str, Any]) -> str | None:
    peers = [name for name in row["seconds"] if name not in (EBM_JAX, MIXED)]
    return min(peers, key=row["seconds"].get, default=None)


def compute_speedup(row: dict[str, Any], implementation: str = EBM_JAX) -> float | None:
    """Return the fastest peer's time divided by that of `implementation`."""
    peer = find_fastest_peer(row)
    seconds = row["seconds"]
    return seconds[peer] / seconds[implementation] if peer and implementation in seconds else None


def compute_mean_speedup(rows: list[dict[str, Any]], implementation: str = EBM_JAX) -> float:
    speedups = (compute_speedup(row, implementation) for row in rows)
    return statistics.geometric_mean(filter(None, speedups))


def compute_peak_fraction(row: dict[str, Any]) -> float:
    return row["flops"] / row["seconds"][EBM_JAX] / row["peak_flops"][EBM_JAX]


def find_disagreements(row: dict[str, Any]) -> list[str]:
    return [name for name, check in row["agreement"].items() if not check["agrees"]]


def format_duration(seconds: float) -> str:
    unit = next((unit for unit, scale in _TIME_UNITS.items() if seconds >= scale), "ns")
    value = seconds / _TIME_UNITS[unit]
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def _format_speedup(value: float | None) -> str:
    if value is None:
        return EMPTY_CELL
    return f"{value:.{2 if value < 3 else 1 if value < 100 else 0}f}×"


def _format_agreement(row: dict[str, Any]) -> str:
    if disagreements := find_disagreements(row):
        return f"**{', '.join(disagreements)} differs**"
    check = row["agreement"].get(find_fastest_peer(row))
    return f"{abs(check['gap']):.1%} < {check['allowed']:.1%}" if check else EMPTY_CELL


def format_cells(row: dict[str, Any]) -> list[str]:
    peer = find_fastest_peer(row)
    return [
        row["name"],
        format_duration(row["seconds"][EBM_JAX]),
        f"{peer}: {format_duration(row['seconds'][peer])}" if peer else EMPTY_CELL,
        _format_speedup(compute_speedup(row)),
        f"{compute_peak_fraction(row):.0%}" if row["flops"] else EMPTY_CELL,
        _format_speedup(compute_speedup(row, MIXED)),
        f"{row['compile_seconds']:.1f} s",
        f"{row['megabytes']:,.0f}",
        _format_agreement(row),
    ]
