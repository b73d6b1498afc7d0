import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ebm_jax as ebm
from tests import cases, oracle

hopfield = ebm.hopfield
RULES = ["pseudo-inverse", "hebbian", "storkey", "dense", "modern"]
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def sample_spins(rng, *shape):
    return rng.choice([-1.0, 1.0], shape)


def store_without_warning(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return hopfield.store(*arguments, **options)


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("low", [-1, 0])
def test_recall_restores_corrupted_patterns_in_their_coding(key, rng, rule, low, tmp_path):
    patterns = np.maximum(sample_spins(rng, 3, 200), low)
    ebm.save(tmp_path / "memory.safetensors", hopfield.store(patterns, rule=rule))
    model = ebm.load(tmp_path / "memory.safetensors")
    cues = hopfield.flip(key, patterns, 0.15)
    assert (cues != patterns).sum(1).tolist() == [30] * 3
    states, info = hopfield.recall(key, model, cues, num_sweeps=6, trajectory=True)
    np.testing.assert_allclose(states, patterns, atol=1e-6)
    assert info.converged.all()
    assert not info.cycle_length.any()
    assert (info.num_sweeps >= 1).all()
    np.testing.assert_array_equal(info.trajectory[0], cues)
    np.testing.assert_allclose(info.energy, model.energy(patterns), rtol=1e-5)
    assert (np.diff(info.energies, axis=0) <= 1e-4).all()
    np.testing.assert_allclose(np.diag(hopfield.overlaps(model, states)), 1, atol=1e-6)


@pytest.mark.parametrize("rule", RULES)
def test_incremental_store_equals_single_store(rng, rule):
    patterns = sample_spins(rng, 4, 100)
    added = hopfield.store(patterns[3], model=hopfield.store(patterns[:3], rule))
    cases.assert_trees_close(added, hopfield.store(patterns, rule))


def test_rules_match_their_definitions(rng):
    patterns, size = sample_spins(rng, 4, 9), 9
    off_diagonal, storkey = 1 - np.eye(size), np.zeros((size, size))
    for x in patterns:
        h = np.array(
            [
                [
                    sum(storkey[i, k] * x[k] for k in range(size) if k not in (i, j))
                    for j in range(size)
                ]
                for i in range(size)
            ]
        )
        storkey += (np.outer(x, x) - x[:, None] * h.T - h * x) * off_diagonal / size
    expected = {
        "hebbian": patterns.T @ patterns / size,
        "pseudo-inverse": np.linalg.pinv(patterns) @ patterns,
        "storkey": storkey,
    }
    for rule, weights in expected.items():
        np.testing.assert_allclose(
            store_without_warning(patterns, rule).weights, weights * off_diagonal, atol=1e-6
        )


@pytest.mark.slow
def test_default_rule_stores_digits_and_hebbian_rule_warns():
    digits = ebm.datasets.digits().train[:10] > 0.5
    assert hopfield.is_stable(hopfield.store(digits)).all()
    with pytest.warns(UserWarning, match=r"of 10 patterns are not stable: \d"):
        assert not hopfield.is_stable(hopfield.store(digits, "hebbian")).all()
    with pytest.warns(UserWarning, match="too many patterns"):
        hopfield.store(ebm.datasets.digits().train[:200] > 0.5)


def test_negative_coupling_cycles_only_under_synchronous_updates(key):
    model = hopfield.store([1, -1], "hebbian")
    _, info = hopfield.recall(key, model, [-1, -1], synchronous=True)
    assert (info.converged, info.cycle_length, info.num_sweeps) == (False, 2, 2)
    state, info = hopfield.recall(key, model, [-1, -1])
    assert (state.sum(), info.converged, info.cycle_length) == (0, True, 0)


@pytest.mark.parametrize("rule", [{"rule": "hebbian"}, {"rule": "dense", "degree": 2}], ids=str)
@pytest.mark.parametrize("synchronous", [False, True])
def test_tie_keeps_the_current_value(key, rng, synchronous, rule):
    # The factor 1 / 10 is inexact in float32, but the fields must still cancel.
    patterns, states = sample_spins(rng, 6, 10), 2 * oracle.bits_table(10) - 1
    fields = states @ (patterns.T @ patterns - 6 * np.eye(10))
    model, clamp = store_without_warning((patterns + 1) / 2, **rule), np.arange(10) > 0
    recalled, _ = hopfield.recall(
        key, model, (states + 1) / 2, clamp=clamp, synchronous=synchronous
    )
    expected = np.where(fields[:, 0] == 0, states[:, 0], np.sign(fields[:, 0]))
    np.testing.assert_array_equal(2 * recalled - 1, np.column_stack([expected, states[:, 1:]]))


@pytest.mark.slow
def test_cues_are_recalled_independently(key, rng):
    model, cues = (
        store_without_warning(sample_spins(rng, 12, 40), "hebbian"),
        sample_spins(rng, 8, 40),
    )
    batched = hopfield.recall(key, model, cues, synchronous=True)
    separate = jax.vmap(lambda cue: hopfield.recall(key, model, cue, synchronous=True))(cues)
    cases.assert_trees_close(batched, separate)


@pytest.mark.slow
def test_cooling_escapes_mixture_states(key, rng):
    patterns = sample_spins(rng, 3, 600)
    model, cues = hopfield.store(patterns, "hebbian"), np.tile(hopfield.mix(patterns), (20, 1))

    def compute_recall_rate(**options):
        recalled = hopfield.overlaps(model, hopfield.recall(key, model, cues, **options)[0])
        return (abs(recalled).max(1) >= 0.95).mean()

    assert compute_recall_rate() == 0
    assert compute_recall_rate(temperature=hopfield.cooling(0.7, 0.1)) >= 0.9


@pytest.mark.slow
def test_dense_memory_exceeds_n_patterns_and_degree_two_is_hebbian(key, rng):
    patterns = sample_spins(rng, 100, 60)
    model = hopfield.store(patterns, "dense", degree=5)
    assert (hopfield.recall(key, model, hopfield.flip(key, patterns, 0.05))[0] == patterns).all()
    hebbian = store_without_warning(patterns[:3], "hebbian").energy(patterns)
    square = hopfield.store(patterns[:3], "dense", degree=2).energy(patterns)
    np.testing.assert_allclose(square + 3 / 2, hebbian, atol=1e-4)


@pytest.mark.slow
def test_modern_memory_completes_real_patterns(key, rng):
    patterns, is_observed = rng.normal(size=(20, 200)), np.arange(200) < 100
    states, _ = hopfield.recall(
        key, hopfield.store(patterns, "modern"), patterns * is_observed, clamp=is_observed
    )
    np.testing.assert_allclose(states, patterns, atol=1e-4)


@pytest.mark.slow
def test_unlearning_stabilizes_patterns_beyond_hebbian_capacity(key, rng):
    patterns = sample_spins(rng, 25, 64) > 0
    model = store_without_warning(patterns, "hebbian")
    assert hopfield.is_stable(model).mean() < 0.5
    trained = ebm.fit(key, hopfield.unlearning(), model, patterns).model
    assert hopfield.is_stable(trained).all()
    assert np.median(hopfield.basin_sizes(key, trained)) >= 0.1


@pytest.mark.slow
def test_basins_shrink_with_more_patterns(key, rng):
    patterns = sample_spins(rng, 60, 100)
    low_load_sizes, high_load_sizes = (
        hopfield.basin_sizes(key, hopfield.store(x)) for x in (patterns[:3], patterns)
    )
    assert low_load_sizes.min() >= 0.3 > 0.15 > high_load_sizes.mean()


@pytest.mark.slow
def test_likelihood_and_samples_agree_across_codings(key, rng):
    patterns, states = sample_spins(rng, 2, 5), oracle.bits_table(5)
    patterns[0, :2] = 1, -1
    spin_model, zero_one_model = (
        store_without_warning(patterns, "hebbian"),
        store_without_warning(patterns > 0, "hebbian"),
    )
    expected = jax.nn.log_softmax(-spin_model.energy(2 * states - 1))
    np.testing.assert_allclose(
        ebm.log_likelihood(key, zero_one_model, states).per_row, expected, atol=1e-5
    )
    tempered = np.array(jax.nn.softmax(2 * expected), float)
    assert oracle.follows(
        ebm.sample(key, zero_one_model, 20_000, temperature=0.5), states, tempered / tempered.sum()
    )


def test_occlude_changes_only_masked_units(key):
    patterns, where = jnp.zeros((50, 10)), np.arange(10) < 4
    cues = hopfield.occlude(key, patterns, where)
    assert not cues[:, 4:].any()
    assert oracle.averages_to(cues[:, :4].ravel(), 0.5)


KEY = jax.random.key(0)
NET = hopfield.store([1, -1, 1])
MODERN = hopfield.store([9, -9], "modern")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hopfield.store([[0, 0.5, 1]]), "two-valued.*0, 0.5, 1"),
        (lambda: hopfield.store([[-1, 0, 1]]), "two-valued"),
        (lambda: hopfield.store([[1, np.nan]], "modern"), "NaN"),
        (lambda: hopfield.store([[1, -1], [1]]), "differ in length"),
        (lambda: hopfield.store([]), "shape"),
        (lambda: hopfield.store([1, -1], "oja"), "rule must be one of"),
        (lambda: hopfield.store([1, -1], degree=3), "takes no degree"),
        (lambda: hopfield.store([1, -1], model=NET), "has 3 units"),
        (lambda: hopfield.store([1, 0, 0], model=NET), "±1 like the memory"),
        (lambda: hopfield.store([1, 1, 1], "hebbian", model=NET), "rule is pseudo-inverse"),
        (lambda: hopfield.recall(KEY, NET, [1, 0, 1]), "±1 like the memory"),
        (lambda: hopfield.recall(KEY, NET, [1, 1]), r"shape \(\.\.\., 3\)"),
        (lambda: hopfield.recall(KEY, NET, [1, 1, 1], temperature=-1), "temperature"),
        (
            lambda: hopfield.recall(KEY, NET, [1, 1, 1], temperature=[1, 1], num_sweeps=3),
            r"shape \(\) or \(3,\)",
        ),
        (lambda: hopfield.recall(KEY, MODERN, [1, 1], temperature=1), "must be 0"),
        (lambda: hopfield.recall(KEY, MODERN, [1, np.nan]), "NaN"),
        (lambda: hopfield.is_stable(NET.network), "hopfield.store"),
        (lambda: hopfield.store([1, -1, 1], model=NET.network), "hopfield.store"),
        (lambda: hopfield.mix(np.ones((2, 3))), "odd number"),
        (
            lambda: ebm.sample(KEY, hopfield.store([1, -1], "dense")),
            "only recalls|cannot be sampled",
        ),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(ebm.InputError, match=message):
        call()


@pytest.mark.slow
def test_recall_is_not_retraced_for_another_pattern_count(key, rng, monkeypatch):
    patterns = rng.choice([-1.0, 1.0], (3, 97))
    first, second = (hopfield.store(patterns[:count]) for count in (2, 3))
    hopfield.recall(key, first, patterns)
    monkeypatch.setattr(hopfield.HopfieldNet, "sweep", lambda *_: pytest.fail("traced again"))
    assert (hopfield.recall(key, second, patterns)[0] == patterns).all()
