"""The contract that every trainer satisfies. Each trainer's `init` and `step` compile once."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import expit, log_expit, log_softmax, logsumexp, softmax

import ebm_jax as ebm
from ebm_jax.units import Bernoulli, Frozen
from tests import cases, oracle

NUM_STEPS = 400
PATTERNS = np.kron(np.eye(3), np.ones(2))
PATTERN_INDICES = (PATTERNS @ 2 ** np.arange(6)[::-1]).astype(int)  # in `oracle.bits_table(6)`
NUM_PADDING_ROWS = 2
# The weight decay would change any `Frozen` array that reached the optimizer.
OPTIMIZER = optax.chain(optax.adamw(0.05, weight_decay=0.01), ebm.decay_to_zero())


def make_batch(padding_value):
    """Return 10 copies of each pattern, followed by zero-weight rows of `padding_value`."""
    labels = np.append(np.arange(30) % 3, [padding_value] * NUM_PADDING_ROWS)
    values = PATTERNS[labels].astype(np.float32)
    values[-NUM_PADDING_ROWS:] = padding_value
    weights = np.float32(np.arange(len(values)) < 30)
    return ebm.Batch(values, weights, labels=labels.astype(np.int32))


BATCH = make_batch(0)


class BernoulliWithConstant(Bernoulli):
    """Gives every model a `Frozen` array."""

    constant: Frozen


def make_visible():
    return BernoulliWithConstant(jnp.zeros(6), Frozen(jnp.ones(6)))


def make_rbm(key):
    return ebm.rbm.init(key, make_visible(), 3)


def make_dbn(key):
    """Return a belief network whose first hidden layer is a noisy one-hot code of the patterns."""
    visible = make_visible().shifted(jnp.full(6, -3.0))
    lower = ebm.rbm.create(visible, Bernoulli(jnp.full(3, -6.0)), 6 * PATTERNS.T)
    return ebm.dbn.from_rbms([lower, ebm.rbm.init(key, 3, 3)])


# The losses below use only NumPy and the oracle. They are in nats per example, unless noted.


def make_oracle_rbm(model, visible=None):
    visible = visible or oracle.levels((0, 1), model.layers[0].bias)
    hidden = oracle.levels((0, 1), model.layers[1].bias)
    return oracle.Rbm(visible, hidden, model.couplings[0].weights)


def compute_cross_entropy(logits):
    return -log_expit((2 * PATTERNS - 1) * logits).sum(-1)


def apply_layer(parameters, x):
    return x @ parameters["layer_0"]["kernel"] + parameters["layer_0"]["bias"]


def compute_rbm_loss(model):
    return -make_oracle_rbm(model).log_likelihoods()[PATTERN_INDICES].mean()


def compute_pseudo_likelihood_loss(model):
    upper = np.triu(model.couplings[0].weights, 1)
    return compute_cross_entropy(PATTERNS @ (upper + upper.T) + model.visible.bias).mean()


def compute_dbn_loss(model):
    hidden = oracle.levels((0, 1), model.top.visible.bias)
    is_factorial = not model.top.couplings
    prior = softmax(-hidden.energies) if is_factorial else make_oracle_rbm(model.top).marginal()
    weights = model.generative.couplings[0].weights
    marginal = prior @ oracle.conditional(hidden.states, weights.T, model.visible.bias)
    return -np.log(marginal[PATTERN_INDICES]).mean()


def compute_classifier_loss(model):
    features, label = model.top.visible.groups
    layers = oracle.levels((0, 1), features.bias), oracle.categorical([label.bias])
    energies = make_oracle_rbm(model.top, oracle.side_by_side(*layers)).free_energies()
    return -np.diag(log_softmax(-energies.reshape(-1, 3)[PATTERN_INDICES], axis=1)).mean()


def compute_feedforward_loss(model):
    first, second = (coupling.weights for coupling in model.stack.couplings)
    _, hidden, output = model.stack.layers
    logits = expit(PATTERNS @ first + hidden.bias) @ second + output.bias
    return -np.diag(log_softmax(logits, axis=1)).mean()


def compute_autoencoder_loss(model):
    codes = apply_layer(model.encoder, PATTERNS / model.input_scale.value)
    return compute_cross_entropy(apply_layer(model.decoder, codes) + model.visible.bias).mean()


def compute_vae_loss(model):
    """Integrate p(x | z) p(z) over a grid of the two-dimensional code."""
    prior = oracle.gaussian([0, 0], [1, 1], [0, 0], [1, 1])
    logits = apply_layer(model.decoder, prior.states) + model.visible.bias
    log_joint = log_softmax(-prior.energies)[:, None] - compute_cross_entropy(logits[:, None])
    return -logsumexp(log_joint, axis=0).mean()


def compute_unstable_fraction(model):
    spins = 2 * PATTERNS - 1
    upper = np.triu(model.couplings[0].weights, 1)
    return (spins * (spins @ (upper + upper.T)) <= 0).mean()


def compute_squared_errors(key, model, batch):
    return jnp.square(batch.values - model["mean"] * model["scale"].value).sum(-1)


class Case(NamedTuple):
    make_trainer: Callable
    make_model: Callable = make_rbm
    compute_loss: Callable = compute_rbm_loss
    max_loss: float = 3.0  # the best model with independent units has 3.82, and the optimum is 1.10


CASES = {
    "cd": Case(partial(ebm.cd, num_sweeps=2)),
    "cd-mean": Case(partial(ebm.cd, reconstruction="mean")),
    "pcd": Case(partial(ebm.pcd, num_sweeps=2)),
    "pt": Case(partial(ebm.pt, num_rungs=3)),
    "ptt": Case(partial(ebm.ptt, num_sweeps=2, reservoir_size=200)),
    "exact": Case(ebm.exact),
    "mple": Case(
        ebm.mple,
        lambda key: ebm.boltzmann.init(key, make_visible()),
        compute_pseudo_likelihood_loss,
        0.5,
    ),
    "greedy": Case(lambda x: ebm.greedy(ebm.exact(x), 1), make_dbn, compute_dbn_loss, 2.0),
    "up_down": Case(ebm.up_down, make_dbn, compute_dbn_loss, 2.0),
    "wake_sleep": Case(
        ebm.wake_sleep,
        lambda key: ebm.dbn.from_rbms([make_rbm(key)], factorial_top=True),
        compute_dbn_loss,
    ),
    "hybrid": Case(
        ebm.classifier.hybrid,
        lambda key: ebm.classifier.init(key, make_visible(), 3, labels=[0, 1, 2]),
        compute_classifier_loss,
        0.6,
    ),
    "backprop": Case(
        partial(ebm.backprop, dropout=0.1),
        lambda key: ebm.feedforward.unroll(make_rbm(key), labels=[0, 1, 2]),
        compute_feedforward_loss,
        0.6,
    ),
    "autoencoder": Case(
        ebm.autoencoder.trainer,
        lambda key: ebm.autoencoder.init(key, make_visible(), [2]),
        compute_autoencoder_loss,
        0.5,
    ),
    "vae": Case(
        ebm.vae.trainer, lambda key: ebm.vae.init(key, make_visible(), [2]), compute_vae_loss
    ),
    "unlearning": Case(
        ebm.hopfield.unlearning,
        lambda key: ebm.hopfield.store([1, 0, 1, 0, 1, 0], "hebbian"),
        compute_unstable_fraction,
        0.2,
    ),
    "descent": Case(
        partial(ebm.descent, compute_squared_errors),
        lambda key: {"mean": jnp.zeros(6), "scale": Frozen(jnp.full(6, 2.0))},
        lambda model: np.square(2 * model["mean"] - PATTERNS.mean(0)).sum(),
        0.001,
    ),
}


class CompiledTrainer:
    def __init__(self, case):
        trainer = case.make_trainer(OPTIMIZER)
        self.case = case
        self.trace_count = 0

        def step(state, batch):
            self.trace_count += 1
            return trainer.step(state, batch)

        self.init = jax.jit(trainer.init)
        self.step = jax.jit(step)

    def train(self, state, num_steps):
        for _ in range(num_steps):
            state, _ = self.step(state, BATCH)
        return state


@pytest.fixture(scope="module", params=CASES)
def trainer(request):
    return CompiledTrainer(CASES[request.param])


@pytest.fixture
def model(key, trainer):
    return trainer.case.make_model(key)


@pytest.fixture
def state(key, trainer, model):
    return trainer.init(key, model, BATCH, NUM_STEPS)


def test_step_is_traced_once(trainer, state):
    state, _ = trainer.step(trainer.train(state, 2), make_batch(1))
    assert state.step == 3
    assert trainer.trace_count == 1


def test_step_preserves_structure_shapes_and_dtypes(trainer, model, state):
    new_state, info = trainer.step(state, BATCH)
    assert jax.tree.structure(new_state.model) == jax.tree.structure(model)
    assert jax.tree.structure(new_state) == jax.tree.structure(state)
    before, after = (list(map(jax.typeof, jax.tree.leaves(x))) for x in (state, new_state))
    assert after == before
    assert all(np.isfinite(value).all() for value in info.values())


def test_init_and_step_are_deterministic(key, trainer, model, state):
    repeated = trainer.init(key, model, BATCH, NUM_STEPS)
    cases.assert_trees_equal(trainer.train(repeated, 3), trainer.train(state, 3))


def test_zero_weight_rows_are_ignored(trainer, state):
    state = trainer.train(state, 10)  # the next step also updates the centering offsets
    padded = make_batch(1)
    cases.assert_trees_equal(trainer.step(state, padded), trainer.step(state, BATCH))

    weighted = trainer.step(state, padded.replace(weights=np.ones_like(padded.weights)))[0]
    models = (jax.tree.leaves(x.model) for x in (weighted, trainer.train(state, 1)))
    assert not all(map(np.array_equal, *models))


def test_frozen_arrays_are_unchanged(trainer, model, state):
    def find_frozen(tree):
        nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Frozen))
        return [node for node in nodes if isinstance(node, Frozen)]

    assert find_frozen(model)
    cases.assert_trees_equal(find_frozen(trainer.train(state, 3).model), find_frozen(model))


def test_training_reduces_an_independently_computed_loss(trainer, model, state):
    case = trainer.case
    assert case.compute_loss(jax.device_get(model)) > case.max_loss
    assert case.compute_loss(jax.device_get(trainer.train(state, NUM_STEPS).model)) < case.max_loss


parametrize_rbm_trainers = pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if case.make_model is make_rbm]
)


@pytest.mark.slow
@parametrize_rbm_trainers
def test_fit_learns_and_resumes_bitwise(key, bits, name):
    trainer = CASES[name].make_trainer(ebm.default_optimizer(0.01))
    model = ebm.rbm.init(key, bits, 4)
    fit = partial(ebm.fit, key, trainer, model, bits, num_epochs=200, batch_size=30)
    finished = fit()
    stopped = fit(callbacks=[lambda run: run.step > 300])
    assert (stopped.status, finished.status) == ("stopped", "finished")
    cases.assert_trees_equal(fit(resume=stopped).state, finished.state)
    baseline = ebm.independent_log_likelihood(model, bits)
    assert ebm.log_likelihood(key, finished.model, bits).log_likelihood > baseline + 1.5


def get_iterate(state):
    """Return the optimizer's parameters. With `ptt`, `state.model` is their moving average."""
    return getattr(state.estimator_state, "iterate", state.model)


@pytest.mark.slow
@parametrize_rbm_trainers
def test_step_on_mixed_units_supports_vmap_and_traced_hyperparameters(key, rng, name):
    def make_optimizer(learning_rate):
        return optax.chain(optax.add_decayed_weights(1.0), optax.sgd(learning_rate))

    model, reference = cases.rbm(rng, "mixed")
    rows = reference.draw(rng, 6)
    optimizer = optax.inject_hyperparams(make_optimizer)(0.1)
    case = Case(lambda _: CASES[name].make_trainer(optimizer, penalties=[ebm.penalties.L2(0.1)]))
    trainer = CompiledTrainer(case)
    keys = jax.random.split(key, 2)
    state, _ = trainer.step(trainer.init(keys[1], model, rows), rows)

    # Weight decay applies to the variance of Gaussian units, but not to their standardization.
    before = model.visible.groups[2]
    after = state.model.visible.groups[2]
    cases.assert_trees_equal((after.location, after.scale), (before.location, before.scale))
    assert (after.log_variance != before.log_variance).all()

    modified = state.replace(penalties=jax.tree.map(lambda x: 2 * x, state.penalties))
    modified = optax.tree.set(modified, learning_rate=jnp.float32(0))
    cases.assert_trees_equal(get_iterate(trainer.step(modified, rows)[0]), get_iterate(state))
    assert trainer.trace_count == 1

    def train_model(key):
        return trainer.step(trainer.init(key, model, rows), rows)[0].model

    models = jax.device_get(jax.jit(jax.vmap(train_model))(keys))
    cases.assert_trees_close(jax.tree.map(lambda x: x[1], models), state.model)


@pytest.mark.slow
def test_mean_reconstruction_does_not_collapse_a_gaussian_variance(key, rng):
    rows = rng.normal(size=(1000, 2))
    trainer = ebm.cd(ebm.default_optimizer(0.01), reconstruction="mean")
    run = ebm.fit(key, trainer, ebm.rbm.init(key, rows, 2), rows, num_epochs=100)
    np.testing.assert_allclose(ebm.sample(key, run.model, 5000).std(0), 1, atol=0.2)


@pytest.mark.slow
def test_learning_rate_decays_to_zero_over_the_run(key):
    def estimate_ones(key, model, batch, state):
        return jax.tree.map(jnp.ones_like, model), state, {}

    optimizer = optax.chain(optax.sgd(1.0), ebm.decay_to_zero())
    trainer = ebm.make_trainer(estimate_ones, optimizer, centered=False)
    run = ebm.fit(key, trainer, ebm.rbm.from_arrays([[0]], [0], [0]), [[1]], num_epochs=4)
    assert ebm.rbm.weights(run.model) == -(1 + 0.75 + 0.5 + 0.25)
