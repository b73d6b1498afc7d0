"""Time every feature against its fastest peer, and check that their results agree.

The default is the `gpu` section if JAX has a GPU, and all other sections otherwise.
"""

import json
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, Literal, get_args

import jax
from rich.console import Console
from rich.table import Table

from experiments import common
from experiments.benchmarks import report, timing

Section = Literal[
    "rbm", "trainers", "units", "scoring", "deep", "lateral", "fronts", "files", "scaling", "gpu"
]
Peer = Literal["scikit-learn", "rbms", "learnergy", "thrml", "PyTorch", "pandas"]
# Each peer's module and distribution.
_PEER_PACKAGES = {
    "scikit-learn": ("sklearn", "scikit-learn"),
    "rbms": ("rbms", "rbms"),
    "learnergy": ("learnergy", "learnergy"),
    "thrml": ("thrml", "thrml"),
    "PyTorch": ("torch", "torch"),
    "pandas": ("pandas", "pandas"),
}


@dataclass(frozen=True)
class Options(common.Options):
    sections: tuple[Section, ...] = ()
    """Measure only these sections, and keep the other rows of the results file."""
    match: str = ""
    """Measure only the rows whose names contain this string."""
    peers: tuple[Peer, ...] = get_args(Peer)
    repeats: int = 3
    """The number of timed calls after the first. With 0, results are not compared."""
    seconds: float = 0.8
    """The approximate duration of one call of a peer."""


def list_benchmarks(section: str, options: Options) -> list[timing.Benchmark]:
    module_name = "interfaces" if section == "fronts" else section
    module = import_module(f"experiments.benchmarks.{module_name}")
    return module.list_benchmarks(options.seconds / (20 if options.quick else 1), options.quick)


def measure_row(
    section: str, index: int, options: Options, peers: tuple[str, ...]
) -> dict[str, Any]:
    benchmark = list_benchmarks(section, options)[index]
    return timing.measure_benchmark(benchmark, options.repeats, 0 if options.quick else 0.15, peers)


def call_isolated(options: Options, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in a new process, to isolate compilation and peak memory, unless `quick`."""
    if options.quick:
        return function(*arguments)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return pool.submit(function, *arguments).result()


def find_peer_versions(peers: tuple[Peer, ...]) -> dict[str, str]:
    versions = {}
    for peer in peers:
        module, distribution = _PEER_PACKAGES[peer]
        if find_spec(module):
            versions[peer] = version(distribution)
        else:
            print(f"Skipping {peer}: it is not installed.", file=sys.stderr)
    return versions


def main(options: Options) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch shares the GPU
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they can slow scikit-learn
        os.environ.pop(variable, None)
    has_gpu = jax.default_backend() == "gpu"
    sections = options.sections or [x for x in get_args(Section) if (x == "gpu") == has_gpu]
    peers = find_peer_versions(options.peers)
    matrix_size = 256 if options.quick else 8192 if has_gpu else 2048

    results_name = "benchmarks_gpu" if has_gpu else "benchmarks"
    path = options.output_directory / f"{results_name}.json"
    is_partial = options.sections or options.match
    results = json.loads(path.read_text())["sections"] if is_partial and path.exists() else {}

    # The maximum over all measurements, since a low peak would inflate the fractions of it.
    peak_flops = dict.fromkeys((timing.EBM_JAX, timing.MIXED), 0.0)

    def update_peak_flops(measurement: dict[str, float]) -> None:
        peak_flops.update({name: max(peak_flops[name], x) for name, x in measurement.items()})

    for row in (row for rows in results.values() for row in rows):
        update_peak_flops(row["peak_flops"])
    table = Table(*report.HEADER)
    failures = []
    for section in sections:
        update_peak_flops(call_isolated(options, timing.measure_peak_flops, matrix_size))
        rows = {row["name"]: row for row in results.get(section, ())}
        names = [benchmark.name for benchmark in list_benchmarks(section, options)]
        for index, name in enumerate(names):
            if options.match not in name:
                continue
            row = call_isolated(options, measure_row, section, index, options, tuple(peers))
            rows[name] = row = row | {"peak_flops": peak_flops}
            failures += [f"{name}: {peer}" for peer in report.find_disagreements(row)]
            cells = report.format_cells(row)
            print(*cells, sep=" | ", file=sys.stderr, flush=True)
            table.add_row(*cells)
            # Written after every row, so that an interrupted run keeps its measurements.
            results[section] = [rows[x] for x in names if x in rows]
            common.write_results(results_name, options, {"sections": results, "peers": peers})
    Console(width=170).print(table)
    if failures:
        raise SystemExit("These results differ from those of ebm_jax:\n" + "\n".join(failures))
