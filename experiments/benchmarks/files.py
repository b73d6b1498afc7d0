"""Reading tables and alignments into memory, and weighting sequences."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet

import ebm_jax as ebm
from experiments.benchmarks import peers
from experiments.benchmarks.problems import POTTS, Problem
from experiments.benchmarks.timing import (
    EBM_JAX,
    ROUNDING_TOLERANCE,
    Benchmark,
    Case,
    Workload,
    get_scratch_directory,
)

_ALPHABET = np.array(list("-ACDEFGHIKLMNPQRSTVWY"))


def write_data_file(values: np.ndarray, suffix: str) -> Path:
    path = get_scratch_directory() / f"data{suffix}"
    if suffix == ".npy":
        np.save(path, values.astype(np.float32))
    elif suffix == ".h5":
        import h5py  # an optional dependency

        with h5py.File(path, "w") as file:
            file["samples"] = values.astype(np.float32)
    elif suffix == ".fasta":
        path.write_text("".join(f">s{i}\n{''.join(x)}\n" for i, x in enumerate(_ALPHABET[values])))
    else:
        table = pyarrow.table(list(values.T), [f"x{i}" for i in range(values.shape[1])])
        (pyarrow.csv.write_csv if suffix == ".csv" else pyarrow.parquet.write_table)(table, path)
    return path


def _make_read_workload(path: Path) -> Workload:
    return lambda _: np.asarray(ebm.read(path).rows)


def define_table_reading(suffix: str, num_rows: int, num_columns: int, is_real: bool) -> Benchmark:
    def build_case() -> Case:
        values = Problem(num_columns, 1).make_codes(num_rows)
        noise = np.random.default_rng(0).random(values.shape) if is_real else 0
        path = write_data_file((values + noise).round(5), suffix)

        def make_pandas_workload() -> Workload:
            import pandas as pd

            read = partial(pd.read_csv, engine="pyarrow") if suffix == ".csv" else pd.read_parquet
            return lambda _: read(path).to_numpy(np.float32)

        return Case(
            {EBM_JAX: partial(_make_read_workload, path), "pandas": make_pandas_workload},
            lambda rows: rows.mean(dtype=float),
            tolerance=ROUNDING_TOLERANCE,
            max_repeats=2,
        )

    value_type = "reals" if is_real else "bits"
    name = f"Reading {suffix}, {num_rows:,} rows of {num_columns} {value_type}"
    return Benchmark(name, build_case)


def define_alignment_reading(num_rows: int) -> Benchmark:
    def build_case() -> Case:
        path = write_data_file(POTTS.make_codes(num_rows), ".fasta")

        def make_rbms_workload() -> Workload:
            from rbms.dataset.load_fasta import load_FASTA

            return lambda _: load_FASTA(path, device="cpu")[0]

        def count_matching_sites(rows: np.ndarray) -> float:
            """Average over sequences, against the first one."""
            one_hot = POTTS.encode_rows(rows[:1000])
            return float((one_hot @ one_hot[0]).mean())

        return Case(
            {EBM_JAX: partial(_make_read_workload, path), "rbms": make_rbms_workload},
            count_matching_sites,
            tolerance=ROUNDING_TOLERANCE,
            max_repeats=2,
        )

    name = f"Reading .fasta, {num_rows:,} sequences of {POTTS.num_sites} sites"
    return Benchmark(name, build_case)


def define_sequence_weights(num_rows: int) -> Benchmark:
    def build_case() -> Case:
        codes = POTTS.make_codes(num_rows)
        rows = POTTS.encode_rows(codes)

        def make_rbms_workload() -> Workload:
            from rbms.dataset.fasta_utils import compute_weights

            return peers.make_torch_workload(lambda: compute_weights(codes))

        def compute_sequence_weights(_: int) -> np.ndarray:
            return ebm.sequences.relatives(rows, num_categories=POTTS.num_categories).weights

        return Case(
            {EBM_JAX: lambda: compute_sequence_weights, "rbms": make_rbms_workload},
            lambda weights: 1 - weights.mean(),
            tolerance=ROUNDING_TOLERANCE,
            max_repeats=1,
        )

    name = f"Sequence weights, {num_rows:,} sequences of {POTTS.num_sites} sites"
    return Benchmark(name, build_case)


def list_benchmarks(seconds: float, quick: bool) -> list[Benchmark]:
    num_rows = 1000 if quick else 100_000
    return [
        define_table_reading(".csv", num_rows, 200, is_real=False),
        define_table_reading(".csv", num_rows, 17, is_real=True),
        define_table_reading(".parquet", num_rows, 200, is_real=False),
        define_alignment_reading(num_rows),
        define_sequence_weights(500 if quick else 4000),  # rbms can run out of memory at 10,000
    ]
