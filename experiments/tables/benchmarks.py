"""Tables of time and memory."""

from typing import Any

from experiments.benchmarks import report
from experiments.benchmarks.timing import EBM_JAX, MIXED
from experiments.tables.cells import format_number, format_table, load_results


def _load_rows(section: str) -> list[dict[str, Any]]:
    return load_results("benchmarks_gpu" if section == "gpu" else "benchmarks")["sections"][section]


def _format_timings(*sections: str) -> str:
    """Format the rows of `sections`, omitting empty columns."""
    lines = [report.format_cells(row) for section in sections for row in _load_rows(section)]
    columns = [
        i for i in range(len(report.HEADER)) if any(line[i] != report.EMPTY_CELL for line in lines)
    ]
    return format_table(
        [report.HEADER[i] for i in columns], [[line[i] for i in columns] for line in lines]
    )


def render_machine() -> str:
    results = load_results("benchmarks")
    versions = ", ".join(f"{k} {x}" for k, x in (results["versions"] | results["peers"]).items())
    peaks = _load_rows("rbm")[0]["peak_flops"]
    return (
        f"The machine is {results['hardware']}, with {versions}. Its peak is "
        f"{peaks[EBM_JAX] / 1e9:.0f} GFLOP/s in float32, and "
        f"{peaks[MIXED] / 1e9:.0f} with bfloat16 operands.\n"
    )


def render_rbm_speed() -> str:
    rows = _load_rows("rbm")
    num_passing = sum(
        report.compute_speedup(x) >= 3 or report.compute_peak_fraction(x) >= 0.8 for x in rows
    )
    speedup = report.compute_mean_speedup(rows)
    mixed_speedup = report.compute_mean_speedup(rows, MIXED)
    return _format_timings("rbm") + (
        f"\nThe geometric mean of the ratios is {speedup:.1f}× in float32, and "
        f"{mixed_speedup:.1f}× in mixed precision. In float32, {num_passing} of the {len(rows)} "
        "rows reach 3× or 80% of the peak.\n"
    )


def render_feature_speed() -> str:
    return _format_timings("trainers", "units", "scoring", "deep", "lateral")


def render_front_speed() -> str:
    return _format_timings("fronts", "files")


def render_gpu_speed() -> str:
    return _format_timings("gpu")


def render_scaling() -> str:
    rows = _load_rows("scaling")
    lines = []
    for base, larger in zip(rows[::2], rows[1::2], strict=True):
        times = [x["seconds"][EBM_JAX] for x in (base, larger)]
        sizes = [base["megabytes"], larger["megabytes"]]
        lines.append(
            [larger["name"], report.format_duration(times[1]), f"{times[1] / times[0]:.1f}×"]
        )
        lines[-1] += [f"{sizes[1]:,.0f}", f"{sizes[1] / sizes[0]:.2f}×"]
    return format_table(["Workload at 10× size", "Time", "Time ratio", "MB", "Memory ratio"], lines)


def render_race() -> str:
    libraries = load_results("race")["libraries"]
    lines = []
    for name, result in libraries.items():
        if seconds := result["seconds"]:
            score = format_number(result["test"], ".1f") + (
                "" if result["converged"] else ", not converged"
            )
            lines.append([name, f"{seconds:.1f}", "–", str(result["rate"]), score])
            continue
        curves = result["validation"]
        best_score, rate = max((score, rate) for rate in curves for _, score in curves[rate])
        seconds = curves[rate][-1][0]
        ratio = f"over {seconds / libraries[EBM_JAX]['seconds']:.1f}×"
        score = f"best on validation: {format_number(best_score, '.1f')}"
        lines.append([name, f"over {seconds:.0f}", ratio, rate, score])
    return format_table(
        ["", "Seconds", "Ratio", "Best learning rate", "Test log-likelihood"], lines
    )


def render_sweep_speed() -> str:
    result = load_results("sweep_commands")
    return (
        f"A `sweep` of {result['runs']} runs takes {result['sweep_seconds']:.1f} s, and one "
        f"`train` per run {result['train_seconds']:.0f} s: {result['ratio']:.1f} times as long.\n"
    )
