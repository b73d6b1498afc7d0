"""The protocols through which models, kernels and annealing paths plug into the library.

A model is any pytree. Each protocol that it implements enables more of the library; none is needed
to train it with `descent` or `make_trainer`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

from jax import Array
from jax.typing import ArrayLike

from ebm_jax.trees import Node

if TYPE_CHECKING:
    from ebm_jax.network import Network
    from ebm_jax.units import Units

__all__ = [
    "AnnealingPath",
    "AssociativeMemory",
    "DirectedModel",
    "FeatureModel",
    "LayeredModel",
    "ModelWrapper",
    "Predictor",
    "RbmStack",
    "Reconstructor",
    "UnnormalizedModel",
]

# Any pytree of parameters.
type Model = Any
# One `(..., width)` array per layer, visible layer first. None marks a marginalized layer.
type State = tuple[Array | None, ...]


@runtime_checkable
class EnergyModel(Protocol):
    """A pytree that defines p(state) ∝ exp(−F(state)).

    Given a `Kernel`, it works with `cd`, `pcd`, `pt`, `ais`, `sample` and `log_likelihood`. The
    state of a model other than a `Network` is the 1-tuple `(x,)`.
    """

    @property
    def visible(self) -> "Units":
        """The unit type of the data. It defines the domain and the base distribution of AIS."""

    def compute_free_energy(self, state: State) -> Array:
        """Return F(state), of shape `(...)`, for layers of shape `(..., width)`."""


class KernelState(Node):
    """What a kernel carries from one call of `step` to the next.

    Attributes:
        position: The state of the chains, one `(chains, width)` array or None per layer.
        parameters: Any pytree that all chains share, such as a step size. The model may change
            between calls, so it must not cache values that depend on the model.
    """

    position: State
    parameters: Any = None

    chain_fields: ClassVar = ("position",)
    stored_names: ClassVar = {"position": ""}


class KernelInfo(NamedTuple):
    """Diagnostics of one call of `Kernel.step`.

    Attributes:
        acceptance_rate: The mean Metropolis acceptance probability, or None if the kernel has no
            accept step.
    """

    acceptance_rate: ArrayLike | None = None


@runtime_checkable
class Kernel(Protocol):
    """A Markov transition that leaves the model's distribution invariant. Both methods are pure."""

    def init(self, key: Array, model: Any, position: State) -> KernelState:
        """Return the kernel state for chains that start at `position`."""

    def step(
        self, key: Array, model: Any, state: KernelState, num_steps: int | Array
    ) -> tuple[KernelState, KernelInfo]:
        """Apply `num_steps` transitions, which may be a traced value, to every chain.

        The new position must have the same structure, shapes and dtypes as the old one.
        """


class AnnealingPath(Protocol):
    """A pytree that interpolates between a tractable base (β = 0) and a model (β = 1)."""

    @property
    def model(self) -> Any:
        """The model at β = 1."""

    def get_model(self, beta: ArrayLike) -> EnergyModel:
        """Return the intermediate model at `beta`."""

    def sample_base(self, key: Array, num_chains: int) -> State:
        """Draw exact samples from the base distribution."""

    def compute_base_log_partition(self) -> Array:
        """Return log Z of the base distribution."""


@runtime_checkable
class FeatureModel(Protocol):
    """A model with hidden layers. It enables `transform`."""

    def compute_features(self, x: Array) -> list[Array]:
        """Return the mean of each hidden layer, lowest first, for `x` of shape `(..., width)`."""


@runtime_checkable
class LayeredModel(Protocol):
    """A model whose weights can be plotted as filters."""

    def get_upward_weights(self) -> list[Array]:
        """Return the `(inputs, outputs)` matrix into each hidden layer, lowest first."""


@runtime_checkable
class Reconstructor(Protocol):
    """A model that encodes and decodes its input. It enables `reconstruct`."""

    @property
    def visible(self) -> "Units":
        """The unit type of the data."""

    def compute_reconstruction_field(self, x: Array) -> Array:
        """Return the field on the visible units, `(..., width)`, after encoding and decoding."""


@runtime_checkable
class Predictor(Protocol):
    """A classifier or regressor. It enables `predict` and `fit(labels=)`."""

    @property
    def classes(self) -> tuple[int, ...] | tuple[str, ...] | None:
        """The class labels, or None for a regressor."""

    def compute_outputs(self, x: Array) -> Array:
        """Return class probabilities `(..., classes)`, or predicted targets `(..., targets)`."""


@runtime_checkable
class DirectedModel(Protocol):
    """A normalized latent variable model. It enables `sample` and `log_likelihood`."""

    def sample(self, key: Array, num_samples: int) -> Array:
        """Draw `(num_samples, width)` exact samples."""

    def compute_log_weights(self, key: Array, x: Array, num_draws: int) -> Array:
        """Return log p(x, z) − log q(z | x) for draws z from q, of shape `(num_draws, ...)`."""


@runtime_checkable
class UnnormalizedModel(Protocol):
    """A model normalized by the Z of an energy model, such as a DBN by its top RBM.

    It enables `sample` and `log_likelihood`. Every `EnergyModel` gets this interface from the
    library.
    """

    @property
    def visible(self) -> "Units":
        """The unit type of the data."""

    @property
    def energy_model(self) -> Any:
        """The `EnergyModel` whose partition function normalizes this model."""

    @property
    def is_stochastic(self) -> bool:
        """Whether `compute_log_score` uses its key."""

    @property
    def is_bound(self) -> bool:
        """Whether `compute_log_score` is only a lower bound in expectation."""

    def with_energy_model(self, energy_model: Any) -> Self:
        """Return this model with `energy_model` replaced."""

    def compute_log_score(self, key: Array, x: Array) -> Array:
        """Return log p(x) + log Z, or one draw of a lower bound on it, of shape `(...)`."""

    def sample_energy_input(self, key: Array, x: Array) -> Array:
        """Draw visible values of `energy_model` given the data `x`."""

    def sample_data(self, key: Array, energy_input: Array) -> Array:
        """Draw data given visible values of `energy_model`."""


@runtime_checkable
class ModelWrapper(Protocol):
    """A model that delegates the protocols it lacks to a generative model that it contains."""

    def get_generative_model(self) -> Any:
        """Return the generative model, or None if this instance has none."""


@runtime_checkable
class AssociativeMemory(Protocol):
    """A model that stores its training data, so `fit` holds out no validation rows."""

    def is_stable(self, x: ArrayLike) -> Any:
        """Return whether each row of `x` is a fixed point of the recall dynamics."""


@runtime_checkable
class RbmStack(Protocol):
    """A belief network, as `greedy`, `up_down` and `wake_sleep` train it."""

    generative: "Network"
    recognition: "Network"
    top: "Network"
    classes: Any

    def replace(self, **fields: Any) -> Self:
        """Return a copy with `fields` replaced."""

    def to_rbms(self) -> list["Network"]:
        """Return the RBMs of the stack, lowest first."""

    def with_rbms(self, rbms: Sequence["Network"]) -> Self:
        """Return the stack of `rbms`, with tied recognition and generative weights."""

    def make_top_input(self, key: Array, features: Array, labels: Array | None) -> Array:
        """Return the visible values of the top RBM, sampling any missing label."""
