"""A user-written training loop, the scikit-learn estimators and the command line."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import optax
from sklearn.neural_network import BernoulliRBM

import ebm_jax as ebm
from ebm_jax.sklearn import BernoulliRBM as JaxBernoulliRBM
from experiments.benchmarks import peers
from experiments.benchmarks.problems import MEDIUM, TINY, Parameters, Problem
from experiments.benchmarks.rbm import QUICK_NUM_CHAINS, format_chain_count
from experiments.benchmarks.timing import (
    EBM_JAX,
    ROUNDING_TOLERANCE,
    Benchmark,
    Case,
    Workload,
    get_scratch_directory,
    measure_command_megabytes,
)

CLI_COMMAND = [sys.executable, "-m", "ebm_jax"]
_BATCH_SIZE = 100
_SKLEARN_SCRIPT = """
import sys, numpy as np
from sklearn.neural_network import BernoulliRBM
data_path, output_path, num_hidden, learning_rate, num_epochs, batch_size, seed = sys.argv[1:]
rbm = BernoulliRBM(
    int(num_hidden),
    learning_rate=float(learning_rate),
    n_iter=int(num_epochs),
    batch_size=int(batch_size),
    random_state=int(seed),
).fit(np.load(data_path))
np.savez(output_path, rbm.components_.T, rbm.intercept_visible_, rbm.intercept_hidden_)
"""


def run_command(*command: object) -> None:
    """Run `command` with a compilation cache that was empty when this benchmark began."""
    cache_directory = get_scratch_directory() / "compiled"
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache_directory)}
    subprocess.run(list(map(str, command)), env=environment, check=True, capture_output=True)


def define_python_loop(problem: Problem, seconds: float) -> Benchmark:
    def build_case() -> Case:
        num_updates = problem.estimate_num_steps(5, _BATCH_SIZE, seconds, minimum=24)
        schedule = problem.make_schedule(num_updates, _BATCH_SIZE)
        batches = np.split(problem.make_rows(schedule.num_rows), schedule.num_batches)
        trainer = ebm.pcd(optax.sgd(problem.learning_rate), num_sweeps=1, centered=False)
        init = jax.jit(trainer.init)
        step = jax.jit(trainer.step, donate_argnums=0)
        model = problem.make_model(problem.initial_parameters)

        def run_loop(seed: int) -> ebm.Network:
            state = init(jax.random.key(seed), model, batches[0])
            for batch in batches * schedule.num_epochs:
                state, _ = step(state, batch)
            return state.model

        implementations = {
            EBM_JAX: lambda: run_loop,
            "rbms": partial(peers.make_rbms_training, problem, schedule),
            "scikit-learn": partial(peers.make_estimator_training, BernoulliRBM, problem, schedule),
        }
        flops = problem.count_flops(5, _BATCH_SIZE)
        return Case(implementations, problem.compute_training_metrics, schedule.num_updates, flops)

    name = f"`trainer.step` in a Python loop, PCD-1, {problem}, batch {_BATCH_SIZE}"
    return Benchmark(name, build_case)


def _bind_estimators(
    make_workload: Callable[..., Workload], *arguments: object
) -> dict[str, Callable[[], Workload]]:
    """Return `make_workload` bound to each of the two `BernoulliRBM` classes."""
    return {
        EBM_JAX: partial(make_workload, JaxBernoulliRBM, *arguments),
        "scikit-learn": partial(make_workload, BernoulliRBM, *arguments),
    }


def define_estimator_fit(problem: Problem, seconds: float) -> Benchmark:
    def build_case() -> Case:
        schedule = problem.make_schedule(problem.estimate_num_steps(5, 10, seconds, minimum=24), 10)
        implementations = _bind_estimators(peers.make_estimator_training, problem, schedule)
        flops = problem.count_flops(5, 10)
        return Case(implementations, problem.compute_training_metrics, schedule.num_updates, flops)

    return Benchmark(f"An update of `BernoulliRBM.fit`, {problem}, batch 10", build_case)


def define_estimator_gibbs(problem: Problem, num_chains: int, seconds: float) -> Benchmark:
    def build_case() -> Case:
        num_sweeps = min(problem.estimate_num_steps(2, num_chains, seconds, minimum=10), 500)
        return Case(
            _bind_estimators(peers.make_estimator_sampling, problem, num_chains, num_sweeps),
            problem.make_sampling_metric(problem.make_model(problem.sampling_parameters)),
            num_sweeps,
            problem.count_flops(2, num_chains),
        )

    name = f"`BernoulliRBM.gibbs`, {problem}, {format_chain_count(num_chains)}"
    return Benchmark(name, build_case)


def define_estimator_transform(problem: Problem, num_rows: int) -> Benchmark:
    def build_case() -> Case:
        rows = problem.make_rows(num_rows)

        def make_workload(estimator_class: type) -> Workload:
            estimator = peers.make_fitted_estimator(estimator_class, problem.sampling_parameters, 0)
            return lambda _: estimator.transform(rows)

        return Case(
            _bind_estimators(make_workload),
            lambda means: means[:100].std(),
            flops=problem.count_flops(1, num_rows),
            tolerance=ROUNDING_TOLERANCE,
        )

    return Benchmark(f"`BernoulliRBM.transform`, {problem}, {num_rows:,} rows", build_case)


def _build_help_case() -> Case:
    command = [*CLI_COMMAND, "--help"]
    return Case(
        {EBM_JAX: lambda: lambda _: run_command(*command)},
        measure_megabytes=partial(measure_command_megabytes, command),
    )


def define_train_command(problem: Problem, num_rows: int, num_epochs: int) -> Benchmark:
    def build_case() -> Case:
        directory = get_scratch_directory()
        data_path = directory / "rows.npy"
        rows = problem.make_rows(num_rows // 2)
        # Every marginal is 0.5, so `train` initializes the biases at zero, as scikit-learn does.
        np.save(data_path, np.stack([rows, 1 - rows], axis=1).reshape(num_rows, -1))
        settings = {
            "hidden": problem.num_hidden,
            "learning-rate": problem.learning_rate,
            "epochs": num_epochs,
            "batch-size": _BATCH_SIZE,
        }
        command = [*CLI_COMMAND, "train", data_path]
        command += [f"--{name}={value}" for name, value in settings.items()]
        command += ["--method=pcd", "--sweeps=1", "--optimizer=sgd", "--schedule=constant"]
        command += ["--no-centered", "--validation=0"]

        def run_cli(seed: int) -> ebm.Network:
            run_command(*command, "--seed", seed, "--out", directory / f"run-{seed}")
            return ebm.load(directory / f"run-{seed}")

        def run_sklearn(seed: int) -> Parameters:
            output_path = directory / "fit.npz"
            arguments = data_path, output_path, *settings.values(), seed
            run_command(sys.executable, "-c", _SKLEARN_SCRIPT, *arguments)
            return tuple(np.load(output_path).values())

        return Case(
            {EBM_JAX: lambda: run_cli, "scikit-learn": lambda: run_sklearn},
            problem.compute_training_metrics,
            flops=problem.count_flops(5, num_rows * num_epochs),
            max_repeats=2,
            measure_megabytes=partial(
                measure_command_megabytes, [*command, "--out", directory / "run-memory"]
            ),
        )

    name = f"`ebm-jax train`, {problem}, {num_epochs} epochs of {num_rows:,} rows"
    return Benchmark(name, build_case)


def define_report(problem: Problem, num_rows: int) -> Benchmark:
    def build_case() -> Case:
        key = jax.random.key(0)
        rows = problem.make_rows(num_rows)
        directory = get_scratch_directory() / "run"
        model = ebm.rbm.init(key, rows, problem.num_hidden)
        ebm.fit(key, ebm.pcd(), model, rows, num_epochs=5, callbacks=[ebm.RunFolder(directory)])
        return Case(
            {EBM_JAX: lambda: lambda seed: ebm.write_report(jax.random.key(seed), directory, rows)},
            max_repeats=1,
        )

    return Benchmark(f"`write_report`, {problem}, {num_rows:,} rows", build_case)


def list_benchmarks(seconds: float, quick: bool) -> list[Benchmark]:
    problem = TINY if quick else MEDIUM
    num_rows = 1000 if quick else 50_000
    balanced = Problem(problem.num_sites, problem.num_hidden, density=0.5)
    return [
        define_python_loop(problem, seconds),
        define_estimator_fit(problem, seconds),
        define_estimator_gibbs(problem, QUICK_NUM_CHAINS if quick else 100, seconds),
        define_estimator_transform(problem, num_rows),
        Benchmark("`ebm-jax --help`", _build_help_case),
        define_train_command(balanced, num_rows, 300 if quick else 5),
        *([] if quick else [define_report(Problem(805, 16), 1000)]),
    ]
