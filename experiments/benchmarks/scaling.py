"""Pairs of benchmarks, of which the second is ten times as large."""

from pathlib import Path

import jax
import numpy as np

import ebm_jax as ebm
from experiments.benchmarks import files, rbm
from experiments.benchmarks.interfaces import CLI_COMMAND
from experiments.benchmarks.problems import MEDIUM, TINY, Problem
from experiments.benchmarks.timing import (
    EBM_JAX,
    Benchmark,
    Case,
    get_scratch_directory,
    measure_command_megabytes,
)


def _remove_peers(benchmark: Benchmark) -> Benchmark:
    def build_case() -> Case:
        case = benchmark.build_case()
        return case._replace(
            implementations={EBM_JAX: case.implementations[EBM_JAX]}, max_repeats=2
        )

    return benchmark._replace(build_case=build_case)


def _build_command_case(*arguments: object) -> Case:
    """Measure the time and the memory of a single run of a command."""
    megabytes = []

    def run(_: int) -> None:
        megabytes.append(measure_command_megabytes([*CLI_COMMAND, *arguments]))

    return Case({EBM_JAX: lambda: run}, max_repeats=0, measure_megabytes=megabytes.pop)


def _write_random_bits(num_rows: int, suffix: str) -> Path:
    bits = np.random.default_rng(0).integers(2, size=(num_rows, 200), dtype="u1")
    return files.write_data_file(bits, suffix)


def define_train_command(suffix: str, num_rows: int) -> Benchmark:
    def build_case() -> Case:
        options = "--hidden", 32, "--epochs", 1, "--out", get_scratch_directory() / "run"
        return _build_command_case("train", _write_random_bits(num_rows, suffix), *options)

    name = f"`ebm-jax train`, 200×32, an epoch of {num_rows:,} rows in {suffix}"
    return Benchmark(name, build_case)


def define_transform_command(num_rows: int) -> Benchmark:
    def build_case() -> Case:
        model_path = get_scratch_directory() / "model.safetensors"
        ebm.save(model_path, ebm.autoencoder.init(jax.random.key(0), np.eye(200), (1000, 500, 30)))
        data_path = _write_random_bits(num_rows, ".npy")
        output_path = get_scratch_directory() / "codes.npy"
        return _build_command_case("transform", model_path, data_path, "--out", output_path)

    return Benchmark(f"`ebm-jax transform`, 200-1000-500-30, {num_rows:,} rows", build_case)


def list_benchmarks(seconds: float, quick: bool) -> list[Benchmark]:
    factors = 1, 10
    problem = TINY if quick else MEDIUM
    num_chains = rbm.QUICK_NUM_CHAINS if quick else 256
    sampling = [rbm.define_sampling(problem, num_chains * n, seconds) for n in factors]
    if quick:
        return list(map(_remove_peers, sampling))
    training = [
        rbm.define_training(Problem(805, 500 * n), "PCD-1", 100, 3 * seconds) for n in factors
    ]
    annealing = [rbm.define_annealing(Problem(805 * n, 500), 256, seconds) for n in factors]
    suffixes = ".npy", ".h5", ".parquet", ".csv"
    return [
        *map(_remove_peers, sampling + training + annealing),
        *(define_train_command(suffix, 100_000 * n) for suffix in suffixes for n in factors),
        *(define_transform_command(100_000 * n) for n in factors),
    ]
