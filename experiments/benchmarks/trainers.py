"""The trainers that the `rbm` section does not time, and `sweep`."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np
import optax

import ebm_jax as ebm
from experiments.benchmarks import peers
from experiments.benchmarks.problems import MEDIUM, TINY, Problem
from experiments.benchmarks.rbm import define_training, make_fit_workload
from experiments.benchmarks.timing import EBM_JAX, MIXED, Benchmark, Case, Workload

_BATCH_SIZE = 100


def define_ptt(problem: Problem, seconds: float) -> Benchmark:
    def build_case() -> Case:
        schedule = problem.make_schedule(max(round(200 * seconds), 8), _BATCH_SIZE)
        model = problem.make_model(problem.initial_parameters)
        rows = problem.make_rows(schedule.num_rows)

        def make_workload(mixed_precision: bool) -> Workload:
            trainer = ebm.ptt(num_sweeps=3, mixed_precision=mixed_precision)
            return make_fit_workload(trainer, model, rows, schedule)

        return Case(
            {EBM_JAX: partial(make_workload, False), MIXED: partial(make_workload, True)},
            num_operations=schedule.num_updates,
        )

    return Benchmark(f"PTT-3 update, {problem}, batch {_BATCH_SIZE}", build_case)


def define_exact(problem: Problem, seconds: float) -> Benchmark:
    def build_case() -> Case:
        num_rows = _BATCH_SIZE + 2**problem.num_hidden
        num_updates = problem.estimate_num_steps(4, num_rows, seconds, minimum=12)
        schedule = problem.make_schedule(num_updates, _BATCH_SIZE)
        rows = problem.make_rows(schedule.num_rows)
        parameters = problem.initial_parameters
        model = problem.make_model(parameters)
        trainer = ebm.exact(optax.sgd(problem.learning_rate), centered=False)

        def make_baseline() -> Workload:
            baselines = peers.import_baselines()
            loss = baselines.make_exact_loss(problem.num_hidden)
            return baselines.make_descent(
                parameters, loss, rows, schedule, "SGD", problem.learning_rate
            )

        implementations = {
            EBM_JAX: partial(make_fit_workload, trainer, model, rows, schedule),
            "PyTorch": make_baseline,
        }
        flops = problem.count_flops(2, num_rows)
        return Case(implementations, problem.compute_training_metrics, schedule.num_updates, flops)

    return Benchmark(f"Exact update, {problem}, batch {_BATCH_SIZE}", build_case)


def define_mple(num_sites: int, seconds: float) -> Benchmark:
    def build_case() -> Case:
        problem = Problem(num_sites, num_sites)
        num_updates = problem.estimate_num_steps(4, _BATCH_SIZE, seconds, minimum=12)
        schedule = problem.make_schedule(num_updates, _BATCH_SIZE)
        rows = problem.make_rows(schedule.num_rows)
        parameters = np.zeros((num_sites, num_sites)), np.zeros(num_sites)
        model = ebm.boltzmann.create(ebm.units.Bernoulli.create(num_sites), parameters[0])
        trainer = ebm.mple(optax.sgd(problem.learning_rate), centered=False)

        def make_baseline() -> Workload:
            baselines = peers.import_baselines()
            loss = baselines.compute_mple_loss
            return baselines.make_descent(
                parameters, loss, rows, schedule, "SGD", problem.learning_rate
            )

        def compute_score_increase(result: Any) -> float:
            if not isinstance(result, ebm.Network):
                upper = np.triu(result[0], 1)
                result = ebm.boltzmann.create(ebm.units.Bernoulli(result[1]), upper + upper.T)
            score = ebm.pseudo_likelihood(result, rows[:_BATCH_SIZE]).mean()
            return score + num_sites * math.log(2)

        implementations = {
            EBM_JAX: partial(make_fit_workload, trainer, model, rows, schedule),
            "PyTorch": make_baseline,
        }
        flops = problem.count_flops(2, _BATCH_SIZE)
        return Case(implementations, compute_score_increase, schedule.num_updates, flops)

    name = f"Pseudo-likelihood update, {num_sites} visible units, batch {_BATCH_SIZE}"
    return Benchmark(name, build_case)


def define_sweep(problem: Problem, num_runs: int, seconds: float) -> Benchmark:
    """Compare the time per run of a sweep with a single run of rbms."""

    def build_case() -> Case:
        num_updates = problem.estimate_num_steps(5, _BATCH_SIZE, 2 * seconds, minimum=12)
        schedule = problem.make_schedule(num_updates, _BATCH_SIZE)
        rows = problem.make_rows(schedule.num_rows)
        model = problem.make_model(problem.initial_parameters)
        options = {
            "num_epochs": schedule.num_epochs,
            "batch_size": _BATCH_SIZE,
            "score": lambda *_, **__: {},
        }

        def make_run(key: jax.Array) -> tuple:
            return ebm.pcd(optax.sgd(problem.learning_rate), num_sweeps=1, centered=False), model

        def run_sweep(seed: int) -> ebm.Network:
            seeds = range(seed * num_runs, (seed + 1) * num_runs)
            return ebm.sweep(make_run, rows, [{}], seeds, **options).model(0)

        return Case(
            {
                EBM_JAX: lambda: run_sweep,
                "rbms": partial(peers.make_rbms_training, problem, schedule),
            },
            problem.compute_training_metrics,
            schedule.num_updates,
            problem.count_flops(5, _BATCH_SIZE),
            num_copies=num_runs,
        )

    name = f"PCD-1 update in a sweep of {num_runs} runs, {problem}, batch {_BATCH_SIZE}"
    return Benchmark(name, build_case)


def list_benchmarks(seconds: float, quick: bool) -> list[Benchmark]:
    problem = TINY if quick else MEDIUM
    biased = Problem(problem.num_sites, problem.num_hidden, visible_bias=-1.9)
    # Ours applies Adam to the centered parameters, and rbms to the uncentered ones. The cost is the
    # same, but the metrics differ systematically: by 4% at full size, and by 20% in the tiny model.
    tolerance = 0.25 if quick else 0.05
    return [
        define_training(
            biased, "PCD-3", _BATCH_SIZE, seconds, centered_adam=True, tolerance=tolerance
        ),
        define_training(problem, "PT-10", _BATCH_SIZE, seconds),
        define_ptt(problem, seconds),
        define_exact(TINY if quick else Problem(805, 9), seconds),
        define_mple(problem.num_sites, seconds),
        define_sweep(problem, 2 if quick else 8, seconds),
    ]
