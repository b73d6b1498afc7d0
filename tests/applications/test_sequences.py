import numpy as np
import pytest
from flax import struct
from scipy.sparse.csgraph import connected_components

import ebm_jax as ebm
from ebm_jax.applications import sequences
from ebm_jax.units import Categorical
from tests import cases, oracle


def test_relatives_match_brute_force_pairwise_identity(rng, monkeypatch):
    monkeypatch.setattr(sequences, "_BLOCK_SIZE", 64)
    codes = rng.integers(4, size=(30, 10))[rng.integers(30, size=300)]
    codes = np.where(rng.random(codes.shape) < 0.15, rng.integers(4, size=codes.shape), codes)
    result = sequences.relatives(np.eye(4)[codes].reshape(300, -1), num_categories=4)
    is_similar = (codes[:, None] == codes).sum(-1) >= 8
    np.testing.assert_allclose(result.weights, 1 / is_similar.sum(1))
    clusters = connected_components(is_similar)[1]
    np.testing.assert_array_equal(*(x[:, None] == x for x in (result.clusters, clusters)))


def test_cluster_split_leaves_no_held_out_ww_domain_similar_to_training(key, real_data):
    rows = ebm.read(real_data / "protein-ww/WW_domain_MSA.fasta").rows
    split = ebm.hold_out(key, ebm.Cases(rows), 0.1, sequences.relatives(rows).clusters)
    train, held_out = (cases.rows[:].astype(np.float32) for cases in split)
    assert (held_out @ train.T).max() < 0.8 * 31
    train, held_out = ebm.hold_out(key, ebm.Cases(rows), 0.1)
    assert ebm.statistics.copies(held_out.rows, train.rows).mean() == pytest.approx(0.68, abs=0.06)


def test_substitution_scores_are_log_likelihood_ratios(rng):
    model, reference = cases.rbm(rng, "categorical")
    table = reference.log_likelihoods().reshape(3, 3)
    result = sequences.substitution_scores(model, [0, 1, 0, 0, 0, 1])
    np.testing.assert_allclose(result, np.array([table[:, 2], table[1]]) - table[1, 2], atol=1e-5)


def test_coupling_strengths_are_gauge_invariant_norms_of_the_interactions(rng):
    model, reference = cases.rbm(rng, "categorical", "gaussian")
    table = reference.log_likelihoods().reshape(3, 3)
    couplings = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    for gap, expected in ((None, couplings), (0, couplings[1:, 1:])):
        result = sequences.coupling_strengths(
            model, reference.visible.states, gap=gap, corrected=False
        )
        np.testing.assert_allclose(result, np.linalg.norm(expected) * (1 - np.eye(2)), atol=1e-4)


def test_correction_subtracts_the_average_product(rng):
    model, reference = cases.machine(rng, "spin", (5, 0))
    uncorrected = np.abs(reference.weights)
    means = uncorrected.sum(0) / 4
    expected = (uncorrected - np.outer(means, means) / (uncorrected.sum() / 20)) * (1 - np.eye(5))
    np.testing.assert_allclose(
        sequences.coupling_strengths(model, reference.states), expected, atol=1e-5
    )


@pytest.mark.slow
@pytest.mark.optimized
def test_rbm_recovers_planted_contacts(key, rng):
    codes = rng.integers(4, size=(2000, 8))
    codes[:, [5, 7]] = np.where(rng.random((2000, 2)) < 0.7, 3 - codes[:, [0, 2]], codes[:, [5, 7]])
    rows = np.eye(4)[codes].reshape(2000, -1)
    model = ebm.rbm.init(key, rows, 8, visible=Categorical.create(8, 4), hidden="double-relu")
    model = ebm.fit(key, ebm.pcd(), model, rows, num_epochs=60).model
    strengths = np.triu(sequences.coupling_strengths(model, rows))
    assert np.argwhere(strengths > strengths.max() / 3).tolist() == [[0, 5], [2, 7]]


@pytest.mark.parametrize(
    ("hidden", "method"), [("spin", "exact"), ("gaussian", "exact"), ("spin", "annealing")]
)
def test_template_conditions_the_model_at_any_temperature(key, rng, hidden, method):
    model, reference = cases.rbm(rng, "categorical", hidden, (3, 2))
    allowed = np.array([[0, 1, 0], [1, 0, 1], [1, 1, 1]], bool)
    samples = ebm.sample(key, model, 3000, allowed=allowed, temperature=0.7, method=method)
    masses = reference.marginal(0.7) * (reference.visible.states @ allowed.ravel() == 3)
    assert oracle.follows(samples, reference.visible.states, masses / masses.sum())


def test_schema_parses_sequence_templates(tmp_path):
    (tmp_path / "a.fa").write_text(">a\nACGU\n")
    schema = ebm.read(tmp_path / "a.fa").schema
    allowed = [
        "".join(np.array(list("-ACGU"))[x]) for x in schema.allowed("g.[AC][^u]", forbid="-G")
    ]
    assert allowed == ["G", "ACU", "AC", "AC"]
    for template, message in {"ACG": "3 sites", "ACGE": "'E' is not among"}.items():
        with pytest.raises(ebm.InputError, match=message):
            schema.allowed(template)


class LinearEnergy(struct.PyTreeNode):
    visible: Categorical

    def compute_free_energy(self, state):
        return -state[0] @ np.array([0.0, 1, 2, 0, 10, 20])


def test_substitution_scores_accept_any_energy_model():
    result = sequences.substitution_scores(
        LinearEnergy(Categorical.create(2, 3)), [0, 1, 0, 0, 0, 1]
    )
    np.testing.assert_allclose(result, [[-1, 0, 1], [-20, -10, 0]])
