"""DBNs, DBMs and autoencoders, through `fit`."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import numpy as np
import optax
from scipy.special import expit

import ebm_jax as ebm
from experiments.benchmarks import peers
from experiments.benchmarks.problems import Problem
from experiments.benchmarks.rbm import make_fit_workload
from experiments.benchmarks.timing import EBM_JAX, MIXED, Benchmark, Case, Workload

_BATCH_SIZE = 100
_UP_DOWN_SWEEPS = 3
_DBM_GIBBS_SWEEPS = 5
_DBM_MEAN_FIELD_SWEEPS = 10
_ADAM_LEARNING_RATE = 1e-3


class _Stack:
    """Untrained RBMs between consecutive `sizes`, and data for the bottom one."""

    def __init__(
        self, sizes: Sequence[int], num_updates: float, batch_size: int = _BATCH_SIZE
    ) -> None:
        self.problems = [Problem(*pair) for pair in pairwise(sizes)]
        self.bottom = self.problems[0]
        self.rbms = [x.make_model(x.initial_parameters) for x in self.problems]
        self.weights = [x.initial_parameters[0] for x in self.problems]
        self.schedule = self.bottom.make_schedule(max(round(num_updates), 8), batch_size)
        self.rows = self.bottom.make_rows(self.schedule.num_rows)
        self.learning_rate = self.bottom.learning_rate
        self.sgd = optax.sgd(self.learning_rate)

    def count_flops(self, *products_per_layer: float) -> float:
        layers = zip(self.problems, products_per_layer, strict=True)
        return sum(x.count_flops(count, self.schedule.batch_size) for x, count in layers)

    def make_fit_workload(self, trainer: Any, model: Any) -> Workload:
        return make_fit_workload(trainer, model, self.rows, self.schedule)


def _format_sizes(sizes: Sequence[int]) -> str:
    return "-".join(map(str, sizes))


def define_greedy(sizes: tuple[int, ...], seconds: float) -> Benchmark:
    def build_case() -> Case:
        stack = _Stack(sizes, 40 * seconds)
        model = ebm.dbn.from_rbms(stack.rbms)

        def make_workload(mixed_precision: bool) -> Workload:
            trainer = ebm.cd(stack.sgd, centered=False, mixed_precision=mixed_precision)
            return stack.make_fit_workload(ebm.greedy_stages(model, trainer), model)

        def compute_metrics(result: Any) -> tuple[float, float]:
            if isinstance(result, ebm.dbn.BeliefNet):
                result = ebm.dbn.to_rbms(result)[0]
            return stack.bottom.compute_training_metrics(result)

        implementations = {
            EBM_JAX: partial(make_workload, False),
            MIXED: partial(make_workload, True),
            "learnergy": partial(peers.make_learnergy_greedy, stack.problems, stack.schedule),
        }
        # Five products train a layer, and one more computes the input of each layer above it.
        flops = stack.count_flops(*range(4 + len(stack.problems), 4, -1))
        return Case(implementations, compute_metrics, stack.schedule.num_updates, flops)

    name = f"Greedy CD-1, an update of each layer of {_format_sizes(sizes)}, batch {_BATCH_SIZE}"
    return Benchmark(name, build_case)


def define_up_down(sizes: tuple[int, ...], seconds: float) -> Benchmark:
    def build_case() -> Case:
        stack = _Stack(sizes, 60 * seconds)
        model = ebm.dbn.from_rbms(stack.rbms)
        rows = stack.rows[:_BATCH_SIZE]

        def make_workload(mixed_precision: bool) -> Workload:
            trainer = ebm.up_down(
                stack.sgd, num_sweeps=_UP_DOWN_SWEEPS, mixed_precision=mixed_precision
            )
            return stack.make_fit_workload(trainer, model)

        def compute_error(result: Any) -> float:
            """Return the squared reconstruction error of the bottom layer."""
            if isinstance(result, ebm.dbn.BeliefNet):
                result = (
                    ebm.rbm.weights(result.recognition),
                    result.recognition.layers[1].bias,
                    ebm.rbm.weights(result.generative),
                    result.generative.visible.bias,
                )
            up, up_bias, down, down_bias = map(np.asarray, result)
            reconstruction = expit(expit(rows @ up + up_bias) @ down.T + down_bias)
            return np.square(reconstruction - rows).sum(1).mean()

        implementations = {
            EBM_JAX: partial(make_workload, False),
            MIXED: partial(make_workload, True),
            "PyTorch": lambda: peers.import_baselines().make_up_down(
                stack.weights, stack.rows, stack.schedule, _UP_DOWN_SWEEPS, stack.learning_rate
            ),
        }
        return Case(
            implementations,
            lambda result: compute_error(model) - compute_error(result),
            stack.schedule.num_updates,
            stack.count_flops(*[6] * (len(sizes) - 2), 2 * _UP_DOWN_SWEEPS + 3),
        )

    name = f"Up-down update with CD-{_UP_DOWN_SWEEPS}, {_format_sizes(sizes)}, batch {_BATCH_SIZE}"
    return Benchmark(name, build_case)


def define_dbm(sizes: tuple[int, int, int], seconds: float) -> Benchmark:
    def build_case() -> Case:
        stack = _Stack(sizes, 40 * seconds)
        model = ebm.dbm.create([ebm.rbm.layer("bernoulli", x) for x in sizes], stack.weights)

        def make_workload(mixed_precision: bool) -> Workload:
            trainer = ebm.pcd(
                stack.sgd,
                centered=False,
                num_sweeps=_DBM_GIBBS_SWEEPS,
                clamped_sweeps=_DBM_MEAN_FIELD_SWEEPS,
                mixed_precision=mixed_precision,
            )
            return stack.make_fit_workload(trainer, model)

        def make_baseline() -> Workload:
            return peers.import_baselines().make_dbm_training(
                stack.weights,
                stack.rows,
                stack.schedule,
                _DBM_GIBBS_SWEEPS,
                _DBM_MEAN_FIELD_SWEEPS,
                stack.learning_rate,
            )

        def compute_metrics(result: Any) -> tuple[float, float]:
            if isinstance(result, ebm.Network):
                result = ebm.rbm.create(*result.layers[:2], ebm.rbm.weights(result))
            return stack.bottom.compute_training_metrics(result)

        implementations = {
            EBM_JAX: partial(make_workload, False),
            MIXED: partial(make_workload, True),
            "PyTorch": make_baseline,
        }
        flops = stack.count_flops(
            2 * _DBM_GIBBS_SWEEPS + 3, 2 * (_DBM_GIBBS_SWEEPS + _DBM_MEAN_FIELD_SWEEPS) + 4
        )
        return Case(implementations, compute_metrics, stack.schedule.num_updates, flops)

    sweeps = f"{_DBM_GIBBS_SWEEPS} Gibbs and {_DBM_MEAN_FIELD_SWEEPS} mean-field sweeps"
    name = f"DBM update, {_format_sizes(sizes)}, {sweeps}, batch {_BATCH_SIZE}"
    return Benchmark(name, build_case)


def _flatten_parameters(model: ebm.autoencoder.Autoencoder) -> list[np.ndarray]:
    layers = (x[name] for x in (model.encoder, model.decoder) for name in sorted(x))
    arrays = (layer[name] for layer in layers for name in ("kernel", "bias"))
    return [np.asarray(x) for x in (*arrays, model.visible.bias)]


def define_autoencoder(
    sizes: tuple[int, ...], batch_size: int, num_updates: float, mixed_precision: bool = False
) -> Benchmark:
    def build_case() -> Case:
        stack = _Stack(sizes, num_updates, batch_size)
        model = ebm.autoencoder.init(jax.random.key(0), stack.rows, sizes[1:], activation="sigmoid")
        optimizer = optax.adam(_ADAM_LEARNING_RATE)
        trainer = ebm.autoencoder.trainer(optimizer, mixed_precision=mixed_precision)

        def compute_error(result: Any) -> float:
            *arrays, output_bias = (
                result if isinstance(result, list) else _flatten_parameters(result)
            )
            x = rows = stack.rows[:_BATCH_SIZE]
            for layer, (kernel, bias) in enumerate(zip(arrays[::2], arrays[1::2], strict=True), 1):
                x = x @ kernel + bias
                x = x if layer % (len(sizes) - 1) == 0 else expit(x)
            return np.square(expit(x + output_bias) - rows).sum(1).mean()

        def make_baseline(is_compiled: bool) -> Workload:
            baselines = peers.import_baselines()
            loss = baselines.make_autoencoder_loss(mixed_precision, is_compiled)
            parameters = _flatten_parameters(model)
            return baselines.make_descent(
                parameters, loss, stack.rows, stack.schedule, "Adam", _ADAM_LEARNING_RATE
            )

        implementations = {
            EBM_JAX: partial(stack.make_fit_workload, trainer, model),
            "PyTorch": partial(make_baseline, False),
            "PyTorch, compiled": partial(make_baseline, True),
        }
        return Case(
            implementations,
            lambda result: compute_error(model) - compute_error(result),
            stack.schedule.num_updates,
            0 if mixed_precision else stack.count_flops(5, *[6] * (len(sizes) - 2)),
        )

    precision = ", both in bfloat16" if mixed_precision else ""
    name = f"Autoencoder update, {_format_sizes(sizes)}, batch {batch_size}{precision}"
    return Benchmark(name, build_case)


def list_benchmarks(seconds: float, quick: bool) -> list[Benchmark]:
    dbn_sizes = (17, 9, 12) if quick else (805, 500, 500, 2000)
    benchmarks = [
        define_greedy(dbn_sizes, seconds),
        define_up_down(dbn_sizes, seconds),
        define_dbm(dbn_sizes if quick else (805, 500, 1000), seconds),
        define_autoencoder((17, 9, 3), 32, 2000 * seconds),
    ]
    if not quick:
        benchmarks += [
            define_autoencoder((805, 1000, 500, 250, 30), 200, 60 * seconds, mixed_precision)
            for mixed_precision in (False, True)
        ]
    return benchmarks
