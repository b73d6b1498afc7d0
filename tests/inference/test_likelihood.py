import numpy as np
import pytest
import scipy.sparse
from scipy import special, stats

import ebm_jax as ebm
from tests import cases, oracle


@pytest.mark.parametrize(("visible", "hidden"), cases.PAIRS)
def test_exact_likelihood_matches_enumeration_in_data_units(key, rng, visible, hidden):
    model, truth = cases.rbm(rng, visible, hidden)
    weights = rng.random(len(truth.visible.states))
    score = ebm.log_likelihood(key, model, truth.visible.states, weights=weights)
    assert (score.method, score.standard_error, score.binarized) == ("exact", 0, None)
    cases.assert_trees_close(score.per_row, truth.log_likelihoods(), 1e-4)
    assert float(score) == pytest.approx(np.average(truth.log_likelihoods(), 0, weights), rel=1e-5)


def test_ais_and_raise_match_the_exact_likelihood(key, rng):
    model, truth = cases.rbm(rng, sizes=(10, 8), strength=2)
    rows = truth.draw(rng, 300)
    exact = ebm.log_likelihood(key, model, rows).log_likelihood
    score = ebm.log_likelihood(key, model, rows, method="annealing")
    assert (score.method, score.converged, score.num_temperatures) == ("ais", True, 500)
    for value, error in (score.forward, score.reverse):
        assert abs(value - exact) < oracle.STANDARD_ERRORS * error < 0.2


def test_lower_estimate_is_reported_when_ais_misses_a_mode(key):
    """Nearly all the mass is in a narrow mode at all ones, which short AIS runs never reach."""
    model = ebm.rbm.from_arrays(np.full((60, 1), 10), np.full(60, -3), [-405])
    rows = np.vstack([np.ones((30, 60)), np.zeros((30, 60))])
    exact = ebm.log_likelihood(key, model, rows).log_likelihood
    rounds = []
    score = ebm.log_likelihood(
        key, model, rows, method="annealing", max_temperatures=600, on_round=rounds.append
    )
    assert [r.num_temperatures for r in rounds] == [500, 600]
    assert score.forward.value > exact + 5
    assert (score.method, score.converged) == ("raise", False)
    assert score.log_likelihood == score.reverse.value < score.forward.value - 5
    assert "NOT CONVERGED" in str(score)


def test_few_rows_in_an_unreachable_mode_prevent_convergence(key):
    model = ebm.rbm.from_arrays(np.full((60, 1), 10), np.full(60, -3), [-405])
    rows = np.vstack([np.ones((7, 60)), np.zeros((93, 60))])
    score = ebm.log_likelihood(
        key, model, rows, method="annealing", max_temperatures=500, num_reverse_rows=150
    )
    assert not score.converged


def test_probabilities_are_binarized_and_the_result_reports_it(key, rng):
    model, truth = cases.model_r()
    probabilities = rng.random((20_000, 3)) * [1, 0.5, 0.2]
    sampled = ebm.log_likelihood(key, model, probabilities)
    state_probabilities = np.where(
        truth.visible.states, probabilities[:, None], 1 - probabilities[:, None]
    ).prod(-1)
    assert oracle.averages_to(sampled.per_row - state_probabilities @ truth.log_likelihoods(), 0)
    assert "stochastically binarized" in str(sampled)
    thresholded = ebm.log_likelihood(key, model, probabilities, binarize="threshold")
    assert thresholded.binarized == "threshold"
    assert (
        thresholded.log_likelihood
        == ebm.log_likelihood(key, model, probabilities > 0.5).log_likelihood
    )


def test_duplicate_rows_are_binarized_independently(key):
    model, truth = cases.model_r()
    score = ebm.log_likelihood(key, model, np.full((10_000, 3), 0.5))
    assert oracle.averages_to(score.per_row, truth.log_likelihoods().mean())
    with pytest.raises(ebm.InputError, match="binarize"):
        ebm.log_likelihood(key, model, np.full((1, 3), 0.5), binarize=None)


@pytest.mark.slow
@pytest.mark.optimized
def test_log_z_includes_the_main_mode_when_rows_come_from_a_minor_one(key, rng):
    model = ebm.rbm.from_arrays(np.full((100, 30), 0.2), np.full(100, -2.9), np.full(30, -10))
    active = np.arange(31)  # by symmetry, only the number of active hidden units matters
    terms = (
        np.log(special.comb(30, active)) - 10 * active + 100 * np.logaddexp(0, 0.2 * active - 2.9)
    )
    score = ebm.log_likelihood(key, model, rng.random((200, 100)) < 0.05, max_temperatures=2000)
    assert score.log_partition == pytest.approx(special.logsumexp(terms), abs=1)


SCORES = {
    "likelihood": lambda key, model, rows: ebm.log_likelihood(key, model, rows).per_row,
    "pseudo": lambda key, model, rows: ebm.pseudo_likelihood(model, rows),
    "error": lambda key, model, rows: ebm.reconstruction_error(model, rows),
    "transform": lambda key, model, rows: ebm.transform(model, rows),
}


@pytest.mark.parametrize("score", SCORES.values(), ids=SCORES)
def test_row_result_is_independent_of_other_rows_and_of_storage(key, rng, score):
    model = cases.model_r()[0]
    probabilities = rng.random((21, 3))
    expected = score(key, model, probabilities)
    for size in (1, 7):
        parts = [score(key, model, part) for part in np.split(probabilities, 21 // size)]
        cases.assert_trees_close(np.concatenate(parts), expected)
    np.testing.assert_array_equal(
        score(key, model, scipy.sparse.csr_matrix(probabilities)), expected
    )


@pytest.mark.parametrize("score", SCORES.values(), ids=SCORES)
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[0, 255, 0], [128, 0, 0]], "0 to 255.*divide bytes by 255"),
        ([[-3, 3, 0]], "-3 to 3.*Gaussian"),
        ([[0, 0, 0], [0, np.inf, 0]], "row 1 .* infinity"),
        ([[0, 1]], "2 columns"),
    ],
)
def test_rows_outside_the_support_are_rejected(key, score, rows, message):
    with pytest.raises(ebm.InputError, match=message):
        score(key, cases.model_r()[0], rows)


def test_nan_and_improper_models_are_rejected(key):
    with pytest.raises(ebm.InputError, match="NaN"):
        ebm.log_likelihood(key, ebm.rbm.from_arrays([[np.nan]], [0], [0]), [[1]])
    improper = ebm.rbm.create(*[ebm.units.Gaussian.create(1)] * 2, [[2]])
    with pytest.raises(ebm.InputError, match="Z is infinite"):
        ebm.log_likelihood(key, improper, [[1]])


def test_reconstruction_error_is_summed_over_columns():
    zero = ebm.rbm.from_arrays(np.zeros((8, 2)), np.zeros(8), np.zeros(2))
    assert ebm.reconstruction_error(zero, np.ones((1, 8))).tolist() == [2]


def test_independent_baseline_matches_the_closed_form(key, rng):
    bits = np.array([[1, 0], [1, 0], [0, 0]])
    model = ebm.rbm.init(key, bits, 2)
    add_one = ebm.independent_log_likelihood(model, [[1, 1]], fitted_to=bits)
    assert add_one == pytest.approx(np.log(3 / 5 * 1 / 5), abs=1e-6)
    real_rows = rng.normal([5, 0], [0.001, 100], (1000, 2))
    expected = stats.norm.logpdf(real_rows, real_rows.mean(0), real_rows.std(0)).sum(1).mean()
    baseline = ebm.independent_log_likelihood(ebm.rbm.init(key, real_rows, 2), real_rows)
    assert baseline == pytest.approx(expected, abs=1e-3)
