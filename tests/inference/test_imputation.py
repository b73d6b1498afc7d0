"""Marginalization of missing values, by enumeration and by annealing, against the oracle."""

import numpy as np
import optax
import pytest
from scipy.special import softmax

import ebm_jax as ebm
from ebm_jax.evaluation import posterior
from ebm_jax.inference import imputation
from tests import cases, oracle

pytestmark = pytest.mark.slow


@pytest.fixture(params=["enumerated", "annealed"])
def tolerance(request, monkeypatch):
    """Select the method of the posterior, and yield its tolerance."""
    if request.param == "enumerated":
        yield 1e-5
        return
    monkeypatch.setattr(posterior, "_MAX_ELEMENTS", 0)
    imputation._query_block.clear_cache()  # it reads the constant during tracing
    yield 0.08
    imputation._query_block.clear_cache()


def get_consistent_masses(truth, row):
    """Return each visible state's probability, or 0 if it contradicts the row's observed values."""
    return truth.marginal() * (np.isclose(truth.visible.states, row) | np.isnan(row)).all(1)


def test_complete_matches_the_reference_value_of_model_r(key):
    imputed = ebm.complete(key, cases.model_r()[0], [[1, np.nan, 1]])
    np.testing.assert_allclose(imputed, [[1, 0.785009, 1]], atol=1e-6)


@pytest.mark.parametrize(
    "pair", [("groups", "spin"), ("bernoulli", "gaussian"), ("mixed", "bernoulli")]
)
def test_scores_means_features_and_draws_match_enumeration(key, rng, tolerance, pair):
    model, truth = cases.rbm(rng, *pair)
    num_sites = model.visible.num_sites
    missing_masks = np.array([*np.eye(num_sites), np.ones(num_sites), np.zeros(num_sites)])
    rows = np.where(
        model.visible.per_column(missing_masks), np.nan, truth.draw(rng, len(missing_masks))
    )
    masses = np.array([get_consistent_masses(truth, row) for row in rows])
    conditionals = masses / masses.sum(1, keepdims=True)
    log_cell_volumes = truth.visible.log_cell * ~np.isnan(rows[:, -1])

    score = ebm.log_likelihood(key, model, rows)
    np.testing.assert_allclose(
        score.per_row, np.log(masses.sum(1)) - log_cell_volumes, atol=6 * tolerance
    )
    assert (score.method == "exact", score.num_incomplete) == (tolerance < 0.01, num_sites + 1)
    scale = truth.visible.states.std(0) + 1
    means = ebm.complete(key, model, rows, num_sweeps=1000)
    np.testing.assert_allclose(
        means / scale, conditionals @ truth.visible.states / scale, atol=tolerance
    )
    hidden = conditionals @ truth.hidden_given_visible() @ truth.hidden.states
    np.testing.assert_allclose(
        ebm.transform(model, rows), hidden, atol=3 * tolerance * truth.hidden.states.std() + 1e-4
    )
    draws = ebm.complete(key, model, np.tile(rows[-2], (3000, 1)), num_draws=1, num_sweeps=20)
    assert oracle.follows(draws[:, 0], truth.visible.states, conditionals[-2])


def test_boltzmann_machine_with_hidden_units_matches_enumeration(key, rng, tolerance):
    model, truth = cases.machine(rng, "bernoulli", (3, 2))
    row = np.array([[1, 0, np.nan]])
    conditionals = truth.given([1, 0])
    np.testing.assert_allclose(
        ebm.complete(key, model, row, num_sweeps=1000)[0],
        conditionals @ truth.states[:, :3],
        atol=tolerance,
    )
    expected = np.log(truth.probabilities() @ (conditionals > 0))
    assert float(ebm.log_likelihood(key, model, row)) == pytest.approx(expected, abs=6 * tolerance)


def test_incomplete_row_result_is_independent_of_other_rows(key, rng, tolerance):
    model, truth = cases.rbm(rng, sizes=(5, 3))
    rows = np.where(rng.random((9, 5)) < 0.4, np.nan, truth.draw(rng, 9))
    rows[4, 0] = np.nan
    for query in (ebm.transform, lambda *x: ebm.log_likelihood(key, *x).per_row):
        np.testing.assert_allclose(query(model, rows)[4], query(model, rows[4:5])[0], atol=1e-5)


def test_imputed_rows_follow_the_conditional(key, rng):
    model, truth = cases.rbm(rng, "categorical")
    row = np.array([0, 1, 0, *[np.nan] * 3])
    imputed = ebm.missing.fill(key, model, np.tile(row, (50_000, 1)))
    masses = get_consistent_masses(truth, row)
    assert oracle.follows(imputed, truth.visible.states, masses / masses.sum())


def test_training_with_missing_values_avoids_the_bias_of_zero_imputation(key, rng):
    truth = cases.model_r()[1]
    rows = truth.draw(rng, 20_000)
    rows[(rows[:, 0] == 1) & (rng.random(len(rows)) < 0.7), 1] = np.nan  # missing at random
    rows[rng.random(len(rows)) < 0.3, 2] = np.nan
    trainer = ebm.pcd(optax.chain(optax.adam(0.03), ebm.decay_to_zero()))

    def compute_error(data):
        model = ebm.fit(key, trainer, ebm.rbm.init(key, data, 3), data, num_epochs=20).model
        return np.abs(
            softmax(-ebm.rbm.free_energy(model, truth.visible.states)) - truth.marginal()
        ).max()

    assert compute_error(rows) < 0.03 < compute_error(np.nan_to_num(rows))


def test_large_model_is_validated_by_imputation_score(key, rng, bits):
    rows = np.where(rng.random((130, 24)) < 0.2, np.nan, np.tile(bits, 2))
    run = ebm.fit(key, ebm.pcd(), ebm.rbm.init(key, rows, 20), rows, num_epochs=200, validation=0.2)
    scores = [record["validation_imputation_score"] for record in run.history]
    assert scores[0] + 3 < scores[-1] < 0


def test_unsupported_missing_values_are_rejected(key, bits):
    model = ebm.autoencoder.init(key, bits, [2])
    rows = np.where(bits, np.nan, bits)
    for call in (
        lambda: ebm.transform(model, rows),
        lambda: ebm.fit(key, ebm.autoencoder.trainer(), model, rows),
    ):
        with pytest.raises(ebm.InputError, match="row 0 of the data has missing values"):
            call()
    with pytest.raises(ebm.InputError, match="column 1 has no value"):
        ebm.rbm.init(key, [[0, np.nan], [1, np.nan]], 2)


def test_complete_does_not_binarize_observed_probabilities(key, rng):
    model, truth = cases.rbm(rng, sizes=(2, 4))  # so that the visible layer is enumerated
    scores = -np.array(ebm.rbm.free_energy(model, [[0.4, 0], [0.4, 1]]))
    imputed = ebm.complete(key, model, [[0.4, np.nan], [1, np.nan]], num_sweeps=1000)
    assert imputed[0, 1] == pytest.approx(softmax(scores)[1], abs=0.03)
    assert imputed[1, 1] == pytest.approx(
        truth.marginal()[3] / truth.marginal()[2:].sum(), abs=1e-5
    )
