"""Exact log Z, the pseudo-likelihood and parallel tempering."""

import math
from functools import partial

import jax
import numpy as np

import ebm_jax as ebm
from experiments.benchmarks import peers
from experiments.benchmarks.problems import MEDIUM, POTTS, TINY, Problem
from experiments.benchmarks.rbm import QUICK_NUM_CHAINS, format_chain_count
from experiments.benchmarks.timing import EBM_JAX, ROUNDING_TOLERANCE, Benchmark, Case, Workload

_NUM_REPLICAS = 10


def define_log_partition(problem: Problem) -> Benchmark:
    def build_case() -> Case:
        model = problem.make_model(problem.sampling_parameters)
        compute_log_partition = jax.jit(ebm.rbm.log_partition)

        def make_rbms_workload() -> Workload:
            from rbms.partition_function.exact import compute_partition_function

            peer_model = peers.make_rbms_model(problem, problem.sampling_parameters)
            states = peers.import_baselines().enumerate_states(problem.num_hidden)
            chunks = states.split(1024)  # each fits in the CPU cache
            sum_chunk = partial(compute_partition_function, peer_model)
            return peers.make_torch_workload(
                lambda: np.logaddexp.reduce([sum_chunk(chunk) for chunk in chunks])
            )

        implementations = {
            EBM_JAX: lambda: lambda _: float(compute_log_partition(model)),
            "rbms": make_rbms_workload,
        }
        return Case(
            implementations,
            lambda log_partition: log_partition - problem.uniform_log_partition,
            flops=problem.count_flops(1, 2**problem.num_hidden),
            tolerance=ROUNDING_TOLERANCE,
        )

    return Benchmark(f"Exact log Z, {problem}", build_case)


def define_pseudo_likelihood(problem: Problem, num_rows: int) -> Benchmark:
    def build_case() -> Case:
        model = problem.make_model(problem.sampling_parameters)
        codes = problem.make_codes(num_rows)
        rows = problem.encode_rows(codes)
        uniform_score = -problem.num_sites * math.log(problem.num_categories or 2)
        implementations = {
            EBM_JAX: lambda: lambda _: ebm.pseudo_likelihood(model, rows),
            "PyTorch": lambda: peers.import_baselines().make_pseudo_likelihood(
                problem.sampling_parameters[0], codes, problem.num_categories
            ),
        }
        return Case(
            implementations,
            lambda scores: scores.mean() - uniform_score,
            num_rows,
            tolerance=ROUNDING_TOLERANCE,
        )

    return Benchmark(f"Pseudo-likelihood of one of {num_rows:,} rows, {problem}", build_case)


def define_tempering(problem: Problem, num_chains: int, seconds: float) -> Benchmark:
    def build_case() -> Case:
        model = problem.make_model(problem.sampling_parameters)
        path = ebm.paths.path_to(model)
        num_sweeps = problem.estimate_num_steps(4 * _NUM_REPLICAS, num_chains, seconds, minimum=10)
        sizes = _NUM_REPLICAS, num_chains, num_sweeps

        @jax.jit
        def run_tempering(key: jax.Array, path: ebm.paths.Path) -> jax.Array:
            init_key, key = jax.random.split(key)
            replicas = ebm.tempering.init(init_key, path, _NUM_REPLICAS, num_chains)
            return ebm.chains.advance(key, ebm.tempering.sweep, path, replicas, num_sweeps).top[0]

        implementations = {
            EBM_JAX: lambda: lambda seed: run_tempering(jax.random.key(seed), path),
            "rbms": partial(peers.make_rbms_tempering, problem, *sizes),
            "PyTorch": lambda: peers.import_baselines().make_tempering(
                problem.sampling_parameters, *sizes
            ),
        }
        flops = problem.count_flops(2, _NUM_REPLICAS * num_chains)
        return Case(implementations, problem.make_sampling_metric(model), num_sweeps, flops)

    name = (
        f"Tempered sweep, {problem}, {_NUM_REPLICAS} replicas of {format_chain_count(num_chains)}"
    )
    return Benchmark(name, build_case)


def list_benchmarks(seconds: float, quick: bool) -> list[Benchmark]:
    if quick:
        return [
            define_log_partition(TINY),
            define_pseudo_likelihood(Problem(5, 4, 3), 100),
            define_tempering(TINY, QUICK_NUM_CHAINS, seconds),
        ]
    return [
        define_log_partition(Problem(805, 18)),
        define_pseudo_likelihood(MEDIUM, 1000),
        define_pseudo_likelihood(POTTS, 4000),
        define_tempering(MEDIUM, 64, seconds),
    ]
