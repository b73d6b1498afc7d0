"""Train a recommender on (user, item, rating) triples, and predict ratings with it.

With `by="item"`, each item is a training row and each user a categorical visible site. With
`by="user"` the roles are swapped.
"""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from ebm_jax.data import concatenate_chunks
from ebm_jax.data.ratings import Ratings
from ebm_jax.errors import InputError, require_choice, require_count, require_positive
from ebm_jax.fitting import fit as fitting
from ebm_jax.fitting.run import Run
from ebm_jax.inference.checks import check_model
from ebm_jax.inference.rows import apply_to_rows
from ebm_jax.models import recommender
from ebm_jax.models.recommender import Recommender
from ebm_jax.training.optimizers import default_optimizer

__all__ = ["Ratings", "Recommender", "fit", "init", "predict", "rmse", "top"]

DEFAULT_NUM_HIDDEN = 16
DEFAULT_LEARNING_RATE = 0.01
_MAX_LEVELS = 32
_DEFAULT_UPDATES = 1000
_MIN_EPOCHS = 5
_PAIRS_PER_BLOCK = 2**13

_compute_expected_ratings = jax.jit(recommender.compute_expected_ratings)


class Top(NamedTuple):
    """One user's recommended `items`, best first, and their predicted `ratings`."""

    user: Any
    items: np.ndarray
    ratings: np.ndarray


def _normalize_ids(ids: Any) -> np.ndarray:
    """Convert IDs to a sortable array: integers if all are integral, otherwise strings."""
    column = np.ravel(np.ravel(ids).tolist() if np.asarray(ids).dtype == object else ids)
    if column.dtype.kind in "fO" and not all(x is not None and x % 1 == 0 for x in column.tolist()):
        raise InputError("every user ID and item ID must be an integer or a string")
    return column.astype(np.int64) if column.dtype.kind == "f" else column


def _validate_ratings(ratings: Ratings) -> Ratings:
    users, items = map(_normalize_ids, ratings[:2])
    values = np.asarray(ratings[2], float).ravel()
    if not 0 < len(values) == len(users) == len(items) or not np.isfinite(values).all():
        raise InputError("ratings must have users, items and finite values of one nonzero length")
    return Ratings(users, items, values)


def _find_indices(known_ids: Any, ids: Any) -> np.ndarray:
    """Return the index of each ID in `known_ids`, or −1. The IDs 3 and "3" are equal."""
    distinct_ids, inverse = np.unique(_normalize_ids(ids), return_inverse=True)
    indices = {str(x): index for index, x in enumerate(np.asarray(known_ids).tolist())}
    return np.array([indices.get(str(x), -1) for x in distinct_ids.tolist()], int)[inverse]


def _orient(by: str, users: Any, items: Any) -> tuple[Any, Any]:
    """Reorder (users, items) as (rows, sites). The mapping is its own inverse."""
    return (items, users) if by == "item" else (users, items)


def _encode_ratings(
    by: str, sites: Any, levels: Sequence[float], ratings: Ratings
) -> tuple[np.ndarray, scipy.sparse.csr_array]:
    """Return the row IDs and the sparse one-hot rows. Ratings at unknown sites are dropped."""
    row_ids, site_ids = _orient(by, ratings.users, ratings.items)
    row_ids, row_indices = np.unique(row_ids, return_inverse=True)
    site_indices = _find_indices(sites, site_ids)
    if (invalid := ratings.values[~np.isin(ratings.values, levels)]).size:
        raise InputError(f"the rating {invalid[0]:g} is not one of the model's levels {levels}")
    kept = np.flatnonzero(site_indices >= 0)
    pairs = row_indices * len(sites) + site_indices
    _, first_indices, counts = np.unique(pairs[kept], return_index=True, return_counts=True)
    if counts.max(initial=0) > 1:
        user, item, _ = ratings.at(kept[first_indices[counts.argmax()]])
        raise InputError(f"user {user} rates item {item} more than once")
    columns = site_indices * len(levels) + np.searchsorted(levels, ratings.values)
    entries = np.ones(len(kept), np.uint8), (row_indices[kept], columns[kept])
    return row_ids, scipy.sparse.csr_array(entries, (len(row_ids), len(sites) * len(levels)))


def init(
    key: Array,
    ratings: Ratings,
    num_hidden: int = DEFAULT_NUM_HIDDEN,
    *,
    by: Literal["item", "user"] = "item",
    centered: bool = True,
) -> Recommender:
    """Initialize a recommender whose levels are the distinct rating values.

    `by="user", centered=False` is the model of Salakhutdinov, Mnih and Hinton (2007).

    Args:
        key: The PRNG key.
        ratings: The training ratings, with 2 to 32 distinct values.
        num_hidden: The number of hidden units.
        by: Whether a row holds one item's ratings or one user's.
        centered: Whether each row's biases are shifted towards its mean rating.

    Returns:
        The untrained recommender.

    Examples:
        >>> ratings = ebm.ratings.Ratings(["ann", "ann", "bob"], [7, 8, 7], [1, 5, 4])
        >>> ebm.ratings.init(jax.random.key(0), ratings, num_hidden=2).levels
        (1.0, 4.0, 5.0)
    """
    require_choice("by", by, ("item", "user"))
    require_count("num_hidden", num_hidden)
    ratings = _validate_ratings(ratings)
    sites = np.unique(_orient(by, *ratings[:2])[1])
    levels = tuple(np.unique(ratings.values).tolist())
    if not 2 <= len(levels) <= _MAX_LEVELS:
        raise InputError(f"ratings must have 2 to {_MAX_LEVELS} distinct values, got {len(levels)}")
    if (weight_count := len(sites) * len(levels) * num_hidden) > 2**31:
        raise InputError(f"the model would have {weight_count} weights, above the limit of 2**31")
    _, rows = _encode_ratings(by, sites, levels, ratings)
    counts = np.bincount(rows.indices, minlength=rows.shape[1]).reshape(len(sites), -1)
    network = recommender.init_network(key, counts, np.array(levels), num_hidden)
    return Recommender(network, by, tuple(sites.tolist()), levels, centered)


def fit(
    key: Array,
    model: Recommender,
    ratings: Ratings,
    *,
    learning_rate: float = DEFAULT_LEARNING_RATE,
    shrinkage: float = 1.0,
    num_epochs: int | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> tuple[Recommender, Run]:
    """Train a recommender by CD-1, with a Gaussian prior on its parameters.

    Args:
        key: The PRNG key.
        model: The recommender, from `init`.
        ratings: The training ratings.
        learning_rate: The initial learning rate.
        shrinkage: A factor on the precision of the weights' prior.
        num_epochs: By default about 1,000 updates, and at least 5 epochs.
        batch_size: By default a twentieth of the rows, and at most 100.
        **options: Passed to `ebm.fit`.

    Returns:
        The trained recommender, and the `Run` of its network.
    """
    require_positive("learning_rate", learning_rate)
    require_positive("shrinkage", shrinkage, allow_zero=True)
    _, rows = _encode_ratings(model.by, model.sites, model.levels, _validate_ratings(ratings))
    row_count = rows.shape[0]
    batch_size = batch_size or int(np.clip(row_count // 20, 1, 100))
    num_epochs = num_epochs or max(_DEFAULT_UPDATES * batch_size // row_count, _MIN_EPOCHS)
    centered_levels = np.subtract(model.levels, np.mean(model.levels))
    # Of the weights' part that is linear in the rating, of their remainder, and of the biases.
    precisions = 0.3 * shrinkage, 30 * shrinkage, 2
    prior = recommender.Prior(
        model.network.visible.bias,  # type: ignore[attr-defined]
        jnp.asarray(centered_levels / np.linalg.norm(centered_levels), float),
        *(precision / row_count for precision in precisions),
    )
    trainer = recommender.make_ratings_trainer(model, default_optimizer(learning_rate, 0), prior)
    run = fitting.fit(
        key, trainer, model.network, rows, num_epochs=num_epochs, batch_size=batch_size, **options
    )
    return model.replace(network=run.model), run


class _RatingPredictor:
    """Caches the features of each known row. Row and site index −1 stand for an unknown ID."""

    def __init__(self, model: Recommender, known: Ratings) -> None:
        check_model(model.network)
        self.row_ids, rows = _encode_ratings(model.by, model.sites, model.levels, known)
        if ignored_count := len(known.values) - rows.nnz:
            site_kind = _orient(model.by, "users", "items")[1]
            message = f"{ignored_count} ratings are ignored: their {site_kind} are not in the model"
            warnings.warn(message, stacklevel=3)
        rows.resize(rows.shape[0] + 1, rows.shape[1])  # an empty row, at index −1
        self._model = model.replace(sites=())  # jit compares static fields on every call
        self._features = apply_to_rows(recommender.compute_row_features, self._model, rows)

    def predict(self, row_indices: np.ndarray, site_indices: np.ndarray) -> np.ndarray:
        def predict_block(start: int) -> np.ndarray:
            block = slice(start, start + _PAIRS_PER_BLOCK)
            # Every block is padded to one size, so the function compiles once.
            rows = np.resize(row_indices[block], _PAIRS_PER_BLOCK)
            sites = np.resize(site_indices[block], _PAIRS_PER_BLOCK)
            features = (feature[rows] for feature in self._features)
            values = _compute_expected_ratings(self._model, *features, sites)
            return np.asarray(values)[: pair_count - start]

        pair_count = len(row_indices)
        blocks = map(predict_block, range(0, pair_count, _PAIRS_PER_BLOCK))
        return concatenate_chunks(blocks, pair_count) if pair_count else np.empty(0)


def predict(model: Recommender, known: Ratings, users: Any, items: Any) -> np.ndarray:
    """Predict the rating of each (user, item) pair.

    Args:
        model: The recommender.
        known: The ratings to condition on: usually the training ratings, and any newer ones. An
            item-based model can use those of new items, and a user-based model those of new users.
            Any other unknown ID is treated as an average user or item.
        users: The user IDs, of shape `(pairs,)`.
        items: The item IDs, of shape `(pairs,)`.

    Returns:
        The expected ratings, of shape `(pairs,)`.
    """
    if np.size(users) != np.size(items):
        raise InputError(f"users has {np.size(users)} IDs, but items has {np.size(items)}")
    predictor = _RatingPredictor(model, _validate_ratings(known))
    row_ids, site_ids = _orient(model.by, users, items)
    row_indices = _find_indices(predictor.row_ids, row_ids)
    return predictor.predict(row_indices, _find_indices(model.sites, site_ids))


def rmse(model: Recommender, known: Ratings, held_out: Ratings) -> float:
    """Compute the root mean squared error of `predict`.

    Args:
        model: The recommender.
        known: The ratings to condition on.
        held_out: The ratings to predict. No prediction depends on their values.

    Returns:
        The error, in the units of the ratings.
    """
    users, items, values = _validate_ratings(held_out)
    return float(np.sqrt(np.square(predict(model, known, users, items) - values).mean()))


def top(
    model: Recommender, known: Ratings, count: int = 10, *, users: Any = None, min_ratings: int = 1
) -> Iterator[Top]:
    """Recommend to each user the best items that they have not rated.

    Args:
        model: The recommender.
        known: The ratings to condition on.
        count: The maximum number of items per user.
        users: The user IDs. By default all those in `known`.
        min_ratings: The number of known ratings that an item needs to be recommended.

    Returns:
        An iterator of one `Top(user, items, ratings)` per user.
    """
    require_count("count", count)
    known = _validate_ratings(known)
    predictor = _RatingPredictor(model, known)
    user_ids, user_indices = np.unique(known.users, return_inverse=True)
    item_ids, item_indices = np.unique(known.items, return_inverse=True)
    entries = np.ones(len(user_indices), bool), (user_indices, item_indices)
    is_rated = scipy.sparse.csr_array(entries, (len(user_ids) + 1, len(item_ids)))
    is_eligible = np.bincount(item_indices) >= min_ratings
    model_users, model_items = _orient(model.by, predictor.row_ids, model.sites)
    model_item_indices = _find_indices(model_items, item_ids)

    def recommend_items(user: Any, model_index: int, known_index: int) -> Top:
        candidates = np.flatnonzero(is_eligible & ~is_rated[[known_index]].toarray()[0])
        pairs = np.full(len(candidates), model_index), model_item_indices[candidates]
        values = predictor.predict(*_orient(model.by, *pairs))
        order = np.argsort(-values, kind="stable")[:count]
        return Top(user, item_ids[candidates[order]], values[order])

    users = user_ids if users is None else _normalize_ids(users)
    indices = _find_indices(model_users, users), _find_indices(user_ids, users)
    return map(recommend_items, users.tolist(), *indices)
