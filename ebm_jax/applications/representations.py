"""Evaluate learned features against labels, by linear probes and nearest-neighbour retrieval."""

from typing import Any, Literal

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ebm_jax.base import Model
from ebm_jax.data import Data, as_rows, check_length, iter_chunks, take_rows
from ebm_jax.data.labels import as_label_list, encode_labels, find_classes
from ebm_jax.errors import InputError, check_shape, require_choice, require_count, require_positive
from ebm_jax.inference.rows import count_hidden_layers, transform

Metric = Literal["cosine", "euclidean"]


def _load_finite_rows(data: Data) -> np.ndarray:
    rows = take_rows(as_rows(data), slice(None))
    if not np.isfinite(rows).all():
        raise InputError("the rows contain NaN or infinity")
    return rows


def _encode_jointly(*datasets: tuple[Data, Any]) -> list[np.ndarray]:
    """Encode the labels of each (rows, labels) pair as indices into one shared list of classes."""
    label_lists = [as_label_list(labels) for _, labels in datasets]
    for (rows, _), labels in zip(datasets, label_lists, strict=True):
        check_length(labels, as_rows(rows).shape[0])
        if None in labels:
            raise InputError(f"row {labels.index(None)} has no label; remove unlabelled rows")
    classes = find_classes([label for labels in label_lists for label in labels])
    return [encode_labels(labels, classes) for labels in label_lists]


def linear_probes(
    model: Model, train: Data, train_labels: Any, test: Data, test_labels: Any, *, l2: float = 1e-3
) -> np.ndarray:
    """Fit a logistic regression to the standardized features of each layer, and test it.

    Args:
        model: The model. Its hidden layers are those of `transform`.
        train: The training rows, of shape `(rows, width)`.
        train_labels: Their class labels.
        test: The test rows.
        test_labels: Their class labels.
        l2: The coefficient of the penalty l2 · Σ W² / 2 on the probe's mean loss.

    Returns:
        The test accuracies, of shape `(1 + hidden layers,)`. The first is that of the raw data.
    """
    require_positive("l2", l2)
    train_classes, test_classes = _encode_jointly((train, train_labels), (test, test_labels))
    if len(set(train_classes)) < 2:
        raise InputError("train_labels must contain at least two classes")

    def compute_accuracy(layer: int) -> float:
        train_features, test_features = (
            transform(model, x, layer=layer) if layer else _load_finite_rows(x)
            for x in (train, test)
        )
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        # The sample weight sets the penalty, whose parameter differs across scikit-learn releases.
        weight = 1 / (l2 * len(train_classes))
        probe.fit(train_features, train_classes, logisticregression__sample_weight=weight)
        return probe.score(test_features, test_classes)

    # The top layer goes first, so that `transform` validates the rows against the model.
    return np.flip([compute_accuracy(x) for x in range(count_hidden_layers(model), -1, -1)])


def neighbors(codes: Data, queries: Data, count: int = 10, metric: Metric = "cosine") -> np.ndarray:
    """Find the nearest rows of `codes` to each query.

    Args:
        codes: The vectors to search, of shape `(rows, width)`.
        queries: The query vectors, of shape `(queries, width)`.
        count: The number of neighbours per query.
        metric: The distance.

    Returns:
        Row indices of shape `(queries, count)`, nearest first.

    Examples:
        >>> ebm.representations.neighbors([[1, 0], [0, 1], [2, 1]], [[1, 0.1]], count=2)
        array([[0, 2]])
    """
    require_count("count", count)
    require_choice("metric", metric, ("cosine", "euclidean"))
    # In float32, the cosine distances between nearby 2-D codes round to the same value.
    codes, queries = (_load_finite_rows(x).astype(np.float64) for x in (codes, queries))
    check_shape("queries", queries, (None, codes.shape[1]))
    if count > len(codes):
        raise InputError(f"count={count} exceeds the {len(codes)} rows of codes")
    search = NearestNeighbors(n_neighbors=count, metric=metric).fit(codes)
    return search.kneighbors(queries, return_distance=False)


def retrieve(
    model: Model, data: Data, queries: Data, count: int = 10, metric: Metric = "cosine"
) -> np.ndarray:
    """Find the nearest rows of `data` to each query, in the model's top hidden layer.

    Args:
        model: A model with hidden layers.
        data: The rows to search, of shape `(rows, width)`.
        queries: The query rows, of shape `(queries, width)`.
        count: The number of neighbours per query.
        metric: The distance between codes.

    Returns:
        Row indices of shape `(queries, count)`, nearest first.
    """
    return neighbors(transform(model, data), transform(model, queries), count, metric)


def precision(
    codes: Data,
    labels: Any,
    queries: Data,
    query_labels: Any,
    count: int = 100,
    metric: Metric = "cosine",
) -> np.ndarray:
    """Compute precision at k: the fraction of a query's k nearest codes that have its label.

    Args:
        codes: The vectors to search, of shape `(rows, width)`.
        labels: Their class labels.
        queries: The query vectors, of shape `(queries, width)`.
        query_labels: Their class labels.
        count: The largest k.
        metric: The distance.

    Returns:
        The mean precision for k from 1 to `count`. The first entry is the 1-NN accuracy.
    """
    classes, query_classes = _encode_jointly((codes, labels), (queries, query_labels))
    rows = _load_finite_rows(queries)
    match_counts = sum(
        (classes[neighbors(codes, rows[chunk], count, metric)] == query_classes[chunk, None]).sum(0)
        for chunk in iter_chunks(rows, row_cost=count)
    )
    return np.cumsum(match_counts) / (len(rows) * np.arange(1, count + 1))
