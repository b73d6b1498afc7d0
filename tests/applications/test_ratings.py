import tracemalloc

import numpy as np
import pytest

import ebm_jax as ebm
from ebm_jax.applications.ratings import Ratings


@pytest.fixture
def ratings(rng):
    """Half-star ratings with a rank-one interaction that no user or item bias explains."""
    users, items = np.divmod(rng.permutation(200 * 60)[:5000], 60)
    preference = np.where(users % 2 == items % 2, 1, -1) + 0.3 * rng.normal(size=5000)
    values = np.round(2 * (3 + preference)).clip(1, 10) / 2
    return Ratings(np.char.add("u", users.astype(str)), items, values)


@pytest.mark.slow
@pytest.mark.parametrize(("by", "centered"), [("item", True), ("user", True), ("user", False)])
def test_fit_learns_preferences_from_observed_ratings(key, ratings, by, centered):
    known = ratings.at(slice(4500))
    held_out = ratings.at(slice(4500, None))
    initial = ebm.ratings.init(key, known, 4, by=by, centered=centered)
    model, _ = ebm.ratings.fit(key, initial, known)
    assert ebm.ratings.rmse(model, known, held_out) < 0.5
    assert ebm.ratings.rmse(initial, known, held_out) > 0.5
    (top,) = ebm.ratings.top(model, known, 5, users=["u8"])
    assert (top.items % 2 == 0).all()
    assert not set(top.items) & set(known.items[known.users == "u8"])
    expected = ebm.ratings.predict(model, known, ["u8"] * 5, top.items)
    np.testing.assert_allclose(top.ratings, expected, 1e-6)
    assert (np.diff(top.ratings) <= 0).all()
    unknown_pairs = ebm.ratings.predict(model, known, ["new", "u8", "new"], [3, 999, 999])
    np.testing.assert_allclose(unknown_pairs, 3, atol=0.7)


@pytest.mark.slow
def test_uncentered_prediction_is_the_rbm_reconstruction(key, ratings):
    model = ebm.ratings.init(key, ratings, 3, by="user", centered=False)
    model = model.replace(network=model.network.tempered(3.0))
    known = ratings.at(ratings.users == "u1")
    levels = np.array(model.levels)
    row = np.zeros((60, len(levels)))
    row[known.items, np.searchsorted(levels, known.values)] = 1
    hidden = ebm.rbm.hidden_mean(model.network, row.ravel())
    probabilities = ebm.rbm.visible_mean(model.network, hidden).reshape(60, -1)
    predictions = ebm.ratings.predict(model, known, ["u1"] * 60, np.arange(60))
    np.testing.assert_allclose(predictions, probabilities @ levels, 1e-5)


class StopImmediately(ebm.Callback):
    def on_progress(self, run):
        return True


@pytest.mark.slow
@pytest.mark.optimized
def test_memory_scales_with_rating_count_not_users_times_items(key, rng):
    ids = np.arange(12_000)
    ratings = Ratings(ids, rng.permutation(ids), 1 + ids % 4)  # too large for `fit` to densify
    tracemalloc.start()
    model = ebm.ratings.init(key, ratings, 2)
    ebm.ratings.fit(key, model, ratings, batch_size=8, callbacks=[StopImmediately()])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1e8  # a users × items matrix of bytes would take 1.44e8


@pytest.mark.parametrize(
    ("message", "invalid"),
    [
        ("user 1 rates item 5 more than once", Ratings([2, 1, 1], [4, 5, 5], [1, 1, 2])),
        ("2 to 32 distinct values, got 40", Ratings(range(40), range(40), range(40))),
        ("finite values", Ratings([1, 2], [5, 5], [1, np.nan])),
        ("an integer or a string", Ratings([1.5, 2], [5, 5], [1, 2])),
    ],
)
def test_init_rejects_invalid_ratings(key, message, invalid):
    with pytest.raises(ebm.InputError, match=message):
        ebm.ratings.init(key, invalid)
