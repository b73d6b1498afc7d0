"""The models, data and training lengths that every library is given."""

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

import ebm_jax as ebm

Parameters = tuple[np.ndarray, np.ndarray, np.ndarray]  # weights, visible bias, hidden bias

_NUM_PROTOTYPES = 10
_RESAMPLED_FRACTION = 0.2  # of the sites of a prototype, in each row
_NUM_SCORED_ROWS = 100
_MAX_DATA_ELEMENTS = 2**24  # unless a benchmark sets `num_rows`


class Schedule(NamedTuple):
    """The length of a training run."""

    num_epochs: int
    num_batches: int  # per epoch
    batch_size: int

    @property
    def num_rows(self) -> int:
        return self.num_batches * self.batch_size

    @property
    def num_updates(self) -> int:
        return self.num_epochs * self.num_batches


class Problem:
    """An RBM's sizes and initial parameters, with data that are noisy copies of ten prototypes."""

    def __init__(
        self,
        num_sites: int,
        num_hidden: int,
        num_categories: int | None = None,
        *,
        density: float = 0.13,
        visible_bias: float = 0,
    ):
        self.num_sites = num_sites
        self.num_hidden = num_hidden
        self.num_categories = num_categories  # None for Bernoulli sites
        self.density = density
        self.visible_bias = visible_bias
        self.width = num_sites * (num_categories or 1)
        self.learning_rate = min(0.05, 3 / math.sqrt(self.width * num_hidden))

    def __str__(self) -> str:
        return f"{self.width}×{self.num_hidden}{' Potts' if self.num_categories else ''}"

    def count_flops(self, num_products: float, num_rows: int) -> float:
        return 2 * num_products * num_rows * self.width * self.num_hidden

    def estimate_num_steps(
        self, num_products: float, num_rows: int, seconds: float, minimum: int
    ) -> int:
        """Estimate how many steps of `num_products` products a peer runs in `seconds` on a CPU."""
        num_elements = num_rows * (self.width + self.num_hidden) + self.width * self.num_hidden / 20
        product_seconds = self.count_flops(num_products, num_rows) / 2e11
        step_seconds = product_seconds + num_products * (2e-5 + 4e-9 * num_elements)
        return max(minimum, round(seconds / step_seconds))

    def make_schedule(
        self, num_updates: int, batch_size: int, num_rows: int | None = None
    ) -> Schedule:
        """Return a schedule of at least `num_updates`, by default in about four epochs."""
        if num_rows:
            num_batches = num_rows // batch_size
        else:
            max_batches = max(_MAX_DATA_ELEMENTS // (batch_size * self.width), 1)
            num_batches = min(math.ceil(num_updates / 4), max_batches)
        return Schedule(math.ceil(num_updates / num_batches), num_batches, batch_size)

    def make_codes(self, num_rows: int) -> np.ndarray:
        """Return data with one bit or one category index per site."""
        rng = np.random.default_rng(0)

        def sample_independent(count: int) -> np.ndarray:
            uniform = rng.random((count, self.num_sites), np.float32)
            codes = uniform * self.num_categories if self.num_categories else uniform < self.density
            return codes.astype("u1")

        copies = sample_independent(_NUM_PROTOTYPES)[rng.integers(_NUM_PROTOTYPES, size=num_rows)]
        is_resampled = rng.random(copies.shape, np.float32) < _RESAMPLED_FRACTION
        return np.where(is_resampled, sample_independent(num_rows), copies)

    def encode_rows(self, codes: Any) -> np.ndarray:
        """Convert `codes` to float32 rows, with categories one-hot."""
        codes = np.asarray(codes)
        if self.num_categories is None or codes.shape[1] == self.width:
            return codes.astype(np.float32)
        one_hot = np.eye(self.num_categories, dtype=np.float32)[codes.astype(int)]
        return one_hot.reshape(len(codes), -1)

    def make_rows(self, num_rows: int) -> np.ndarray:
        return self.encode_rows(self.make_codes(num_rows))

    def _make_parameters(self, weight_scale: float) -> Parameters:
        shape = self.width, self.num_hidden
        weights = np.random.default_rng(1).standard_normal(shape, np.float32)
        weights *= weight_scale
        visible_bias = np.full(self.width, self.visible_bias, np.float32)
        return weights, visible_bias, np.zeros(self.num_hidden, np.float32)

    @property
    def initial_parameters(self) -> Parameters:
        return self._make_parameters(0.01)

    @property
    def sampling_parameters(self) -> Parameters:
        """Weights large enough to correlate the units, and small enough for chains to mix."""
        return self._make_parameters(1 / math.sqrt(max(self.num_sites, self.num_hidden)))

    @property
    def uniform_log_partition(self) -> float:
        """log Z of the model whose parameters are all zero."""
        return self.num_sites * math.log(self.num_categories or 2) + self.num_hidden * math.log(2)

    def make_model(self, parameters: Parameters) -> ebm.Network:
        weights, visible_bias, hidden_bias = (np.asarray(x, np.float32) for x in parameters)
        weights = weights.reshape(self.width, -1)
        model = ebm.rbm.from_arrays(weights, visible_bias.ravel(), hidden_bias)
        if self.num_categories is None:
            return model
        visible = ebm.units.Categorical(model.visible.bias, self.num_categories)
        return model.replace(layers=(visible, model.layers[1]))

    def _compute_error(self, model: ebm.Network) -> float:
        return ebm.reconstruction_error(model, self.make_rows(_NUM_SCORED_ROWS)).mean()

    @cached_property
    def _initial_error(self) -> float:
        return self._compute_error(self.make_model(self.initial_parameters))

    def compute_training_metrics(self, result: ebm.Network | Parameters) -> tuple[float, float]:
        """Return the decrease of the reconstruction error and the increase of Σ W².

        The first detects a wrong update rule but soon plateaus. The second detects a shorter run.
        """
        model = result if isinstance(result, ebm.Network) else self.make_model(result)
        final_norm = np.square(np.asarray(ebm.rbm.weights(model))).sum(dtype=float)
        initial_norm = np.square(self.initial_parameters[0]).sum(dtype=float)
        return self._initial_error - self._compute_error(model), final_norm - initial_norm

    def make_sampling_metric(self, model: ebm.Network) -> Callable[[Any], float]:
        """Return a function of samples: the decrease in mean free energy from initialization."""

        @cache
        def compute_initial_energy() -> float:
            rows = model.visible.sample(jax.random.key(0), np.zeros((1000, self.width)))
            return float(ebm.rbm.free_energy(model, rows).mean())

        def compute_energy_decrease(samples: Any) -> float:
            energy = ebm.rbm.free_energy(model, self.encode_rows(samples)).mean()
            return compute_initial_energy() - energy

        return compute_energy_decrease


TINY = Problem(17, 9)
MEDIUM = Problem(805, 500)
POTTS = Problem(53, 100, 21)
WIDE = Problem(44_000, 200)
HUGE = Problem(4096, 4096)
