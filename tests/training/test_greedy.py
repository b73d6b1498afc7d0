"""Layer-wise training, and the classification RBM that is built on it."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import expit

import ebm_jax as ebm
from tests import cases, oracle
from tests.training.helpers import run_first_step, sample_gradients

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("layer", [0, 1, 2])
def test_greedy_applies_the_rbm_trainer_to_the_lower_means(key, bits, layer):
    model = ebm.dbn.init(key, bits, [5, 4, 3])
    inner = ebm.exact(optax.sgd(0.5))
    rbms = ebm.dbn.to_rbms(model)
    rows = bits
    for lower in rbms[:layer]:
        rows = jax.jit(ebm.rbm.hidden_mean)(lower, rows)
    rbms[layer] = run_first_step(inner, key, rbms[layer], rows)[0].model
    state, _ = run_first_step(ebm.greedy(inner, layer, inputs="mean"), key, model, bits)
    cases.assert_trees_close(state.model, ebm.dbn.from_rbms(rbms))


def test_inputs_are_resampled_at_every_step(key):
    def report_first_row(key, model, batch, state):
        return optax.tree.zeros_like(model), state, {"row": batch.values[0]}

    lower, reference = cases.model_r()
    model = ebm.dbn.from_rbms([lower, ebm.rbm.init(key, [[0, 1]], 2)])
    trainer = ebm.greedy(ebm.make_trainer(report_first_row), 1)
    batches = np.tile([1, 0, 1], (20_000, 1, 1))
    _, infos = jax.lax.scan(trainer.step, jax.jit(trainer.init)(key, model, batches[0]), batches)
    expected = reference.hidden_given_visible()[0b101]
    assert oracle.follows(infos["row"], reference.hidden.states, expected)


def test_dbm_pretraining_duplicates_the_outer_layers(key, rng):
    """Inner units receive twice their input in the DBM, and outer units receive it once."""
    first = rng.normal(size=(3, 2))
    second = rng.normal(size=(2, 3))
    rbms = [ebm.rbm.from_arrays(2 * w, *map(np.zeros, w.shape)) for w in (first, second)]
    model = ebm.dbn.from_rbms(rbms)

    def compute_inner_means(layer, visible, hidden):
        """Return the conditional means of the inner trainer's RBM. None stands for its batch."""

        def report_means(key, rbm, batch, state):
            inputs = batch.values if visible is None else visible
            return rbm, state, (ebm.rbm.hidden_mean(rbm, inputs), ebm.rbm.visible_mean(rbm, hidden))

        trainer = ebm.greedy(ebm.make_trainer(report_means), layer, inputs="mean", for_dbm=True)
        return run_first_step(trainer, key, model, np.eye(3))[1]

    expected = expit(2 * first), np.tile(expit(first.T), 2)
    cases.assert_trees_close(compute_inner_means(0, None, np.eye(2)), expected)
    expected = np.tile(expit(second), 2), expit(2 * second.T)
    cases.assert_trees_close(compute_inner_means(1, np.eye(2), np.tile(np.eye(3), 2)), expected)
    couplings = ebm.dbm.from_stack(model).couplings
    cases.assert_trees_close([coupling.weights for coupling in couplings], [first, second])


def test_mean_hybrid_gradient_is_the_gradient_of_its_objective(key, rng):
    """The last row has no label, so it contributes only log p(v) to the generative term."""
    model = ebm.classifier.init(key, np.eye(2), 2, labels=["x", "y"])
    model = jax.tree.map(lambda x: np.float32(np.asarray(x) + rng.normal(0, 0.7, x.shape)), model)
    rows = np.array([[0.0, 1], [1, 1], [1, 0]])
    batch = ebm.Batch(rows, np.ones(3), labels=np.array([0, 1, -1]))

    def compute_loss(top):
        scores = [-ebm.rbm.free_energy(top, np.hstack([rows, [y] * 3])) for y in np.eye(2)]
        joint = jnp.stack(scores, axis=1) - ebm.rbm.log_partition(top)
        marginal = jax.nn.logsumexp(joint, axis=1)
        labelled = joint[0, 0] + joint[1, 1]
        return -(0.7 * (labelled - marginal[:2].sum()) + 0.5 * (labelled + marginal[2])) / 3

    trainer = ebm.classifier.hybrid(
        optax.sgd(1.0), discriminative=0.7, generative=0.5, num_sweeps=30, centered=False
    )
    gradients = sample_gradients(trainer, key, model, batch, 30_000)
    expected = ebm.rbm.weights(jax.jit(jax.grad(compute_loss))(model.top))
    assert oracle.averages_to(ebm.rbm.weights(gradients.top), np.asarray(expected))


@pytest.mark.parametrize(("discriminative", "generative"), [(1, 0), (0, 1), (1, 0.01)])
def test_each_hybrid_objective_learns_to_classify(key, bits, kinds, discriminative, generative):
    model = ebm.classifier.init(key, bits, 8, labels=10 * kinds)
    trainer = ebm.classifier.hybrid(discriminative=discriminative, generative=generative)
    run = ebm.fit(key, trainer, model, bits, labels=10 * kinds, num_epochs=500)
    assert ebm.error_rate(run.model, bits, 10 * kinds) < 0.05


def test_unlabelled_rows_train_the_generative_term(key, bits, kinds):
    labels = np.where(np.arange(130) < 30, kinds, np.nan)
    model = ebm.classifier.init(key, bits, 8, labels=labels)
    trainer = ebm.classifier.hybrid(generative=1)
    scores = []
    for rows in (bits, np.vstack([bits[:30], 1 - bits[30:]])):
        run = ebm.fit(key, trainer, model, rows, labels=labels, num_epochs=1000)
        scores.append(ebm.log_likelihood(key, run.model, 1 - bits).log_likelihood)
    assert scores[1] > scores[0] + 3
