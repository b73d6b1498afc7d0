"""Sampling, training and annealing an RBM, through `sample`, `fit` and `ais`."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from sklearn.neural_network import BernoulliRBM

import ebm_jax as ebm
from experiments.benchmarks import peers
from experiments.benchmarks.problems import HUGE, MEDIUM, POTTS, TINY, WIDE, Problem, Schedule
from experiments.benchmarks.timing import (
    EBM_JAX,
    MIXED,
    SAMPLING_TOLERANCE,
    Benchmark,
    Case,
    Workload,
)

QUICK_NUM_CHAINS = 2000  # enough for one call to resolve the tiny model's free-energy decrease


def format_chain_count(num_chains: int) -> str:
    return f"{num_chains:,} chain{'s' if num_chains > 1 else ''}"


def make_fit_workload(trainer: Any, model: Any, rows: np.ndarray, schedule: Schedule) -> Workload:
    options = {"num_epochs": schedule.num_epochs, "batch_size": schedule.batch_size}
    return lambda seed: ebm.fit(jax.random.key(seed), trainer, model, rows, **options).model


def define_sampling(problem: Problem, num_chains: int, seconds: float) -> Benchmark:
    def build_case() -> Case:
        model = problem.make_model(problem.sampling_parameters)
        num_sweeps = problem.estimate_num_steps(2, num_chains, seconds, minimum=10)

        def make_workload(model: ebm.Network) -> Workload:
            return lambda seed: ebm.sample(
                jax.random.key(seed), model, num_chains, num_sweeps=num_sweeps
            )

        implementations = {
            EBM_JAX: partial(make_workload, model),
            MIXED: lambda: make_workload(model.rounded()),
            "rbms": partial(peers.make_rbms_sampling, problem, num_chains, num_sweeps),
        }
        if problem.num_categories is None:
            implementations["scikit-learn"] = partial(
                peers.make_estimator_sampling, BernoulliRBM, problem, num_chains, num_sweeps
            )
        flops = problem.count_flops(2, num_chains)
        return Case(implementations, problem.make_sampling_metric(model), num_sweeps, flops)

    return Benchmark(f"Gibbs sweep, {problem}, {format_chain_count(num_chains)}", build_case)


def define_training(
    problem: Problem,
    name: str,
    batch_size: int,
    seconds: float,
    num_rows: int | None = None,
    centered_adam: bool = False,
    tolerance: float = SAMPLING_TOLERANCE,
) -> Benchmark:
    """`name` is CD-k or PCD-k with k sweeps, or PT-k with k replicas."""
    method, suffix = name.lower().split("-")
    count = int(suffix)
    num_products = 2 * count + 3

    def build_case() -> Case:
        minimum = 3 if count > 10 else 24
        num_updates = problem.estimate_num_steps(num_products, batch_size, seconds, minimum)
        schedule = problem.make_schedule(num_updates, batch_size, num_rows)
        rows = problem.make_rows(schedule.num_rows)
        model = problem.make_model(problem.initial_parameters)
        options = {
            "num_rungs" if method == "pt" else "num_sweeps": count,
            "centered": centered_adam,
        }
        if method != "cd":
            options["num_chains"] = batch_size

        def make_workload(mixed_precision: bool) -> Workload:
            optimizer = optax.adam(1e-3) if centered_adam else optax.sgd(problem.learning_rate)
            trainer = getattr(ebm, method)(optimizer, mixed_precision=mixed_precision, **options)
            return make_fit_workload(trainer, model, rows, schedule)

        implementations = {
            EBM_JAX: partial(make_workload, False),
            MIXED: partial(make_workload, True),
        }
        if method == "pt":  # rbms has a tempered sampler, but no trainer for it
            implementations["PyTorch"] = lambda: peers.import_baselines().make_tempered_training(
                problem.initial_parameters, rows, schedule, count, problem.learning_rate
            )
        else:
            implementations["rbms"] = partial(
                peers.make_rbms_training, problem, schedule, method, count, centered_adam
            )
        if name == "PCD-1" and problem.num_categories is None and not centered_adam:
            implementations["scikit-learn"] = partial(
                peers.make_estimator_training, BernoulliRBM, problem, schedule
            )
        if method == "cd":
            implementations["learnergy"] = partial(
                peers.make_learnergy_training, problem, schedule, count
            )
        flops = problem.count_flops(num_products, batch_size)
        return Case(
            implementations,
            problem.compute_training_metrics,
            schedule.num_updates,
            flops,
            tolerance,
        )

    details = f", {num_rows:,} rows" if num_rows else ", centred Adam" if centered_adam else ""
    return Benchmark(f"{name} update, {problem}, batch {batch_size:,}{details}", build_case)


def define_annealing(problem: Problem, num_chains: int, seconds: float) -> Benchmark:
    def build_case() -> Case:
        model = problem.make_model(problem.sampling_parameters)
        num_steps = 50 * math.ceil(problem.estimate_num_steps(5, num_chains, seconds, 1) / 50)
        sizes = {"num_temperatures": num_steps + 1, "num_chains": num_chains}
        implementations = {
            EBM_JAX: lambda: lambda seed: ebm.ais(jax.random.key(seed), model, **sizes).value,
            "rbms": partial(peers.make_rbms_annealing, problem, **sizes),
        }
        return Case(
            implementations,
            lambda log_partition: log_partition - problem.uniform_log_partition,
            num_steps,
            problem.count_flops(2, num_chains),
        )

    return Benchmark(f"AIS step, {problem}, {format_chain_count(num_chains)}", build_case)


def list_benchmarks(seconds: float, quick: bool) -> list[Benchmark]:
    if quick:
        return [
            define_sampling(TINY, QUICK_NUM_CHAINS, seconds),
            define_training(TINY, "PCD-1", 10, seconds),
            define_training(TINY, "CD-1", 100, seconds),
            define_annealing(TINY, 100, seconds),
        ]
    sampling = [(TINY, 1), (TINY, 16_384), (MEDIUM, 1), (MEDIUM, 100), (MEDIUM, 16_384)]
    sampling += [(POTTS, 256), (WIDE, 64), (HUGE, 256)]
    training = [(MEDIUM, "PCD-1", 10), (MEDIUM, "PCD-1", 100), (MEDIUM, "CD-1", 100)]
    training += [(MEDIUM, "PCD-10", 100), (MEDIUM, "PCD-25", 2000), (POTTS, "PCD-1", 100)]
    training += [(POTTS, "PCD-10", 100), (WIDE, "PCD-1", 100), (HUGE, "PCD-1", 256)]
    annealing = [(TINY, 100), (MEDIUM, 256), (POTTS, 256), (WIDE, 64), (HUGE, 64)]
    return [
        *(define_sampling(*arguments, seconds) for arguments in sampling),
        define_training(TINY, "PCD-1", 10, seconds, num_rows=100),
        define_training(TINY, "PCD-1", 100, seconds, num_rows=1_000_000),
        *(define_training(*arguments, seconds) for arguments in training),
        *(define_annealing(*arguments, seconds) for arguments in annealing),
    ]
