"""The command line, `train_model` and the estimators give bitwise identical weights."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import ebm_jax as ebm
from ebm_jax import sklearn as estimators
from ebm_jax.cli.main import main
from tests import cases

pytestmark = pytest.mark.usefixtures("_change_directory")


@pytest.fixture
def train_with_each_interface(seed):
    """Return a function that compares the three models, and returns the command's settings."""

    def train(path, data, estimator, flags="", labels=None, **options):
        assert main(f"train {path} --out run --seed {seed} --epochs 6 {flags}".split()) == 0
        run = ebm.train_model(jax.random.key(seed), data, labels=labels, epochs=6, **options)
        estimator.set_params(n_iter=6, random_state=seed).fit(data, labels)
        cases.assert_trees_equal(run.model, ebm.load("run"))
        cases.assert_trees_equal(estimator.model_, run.model)
        return json.loads(Path("run/config.json").read_text())["settings"]

    return train


def test_rbm_on_unclustered_data(train_with_each_interface, rng):
    np.save("rows.npy", rows := rng.integers(2, size=(130, 12)))
    settings = train_with_each_interface(
        "rows.npy", rows, estimators.RBM(3), "--hidden 3", hidden=3
    )
    assert settings["method"] == "pcd"


@pytest.mark.slow
def test_rbm_on_clustered_data(train_with_each_interface, rng):
    np.save("rows.npy", rows := (rng.random((300, 1)) < 0.6) ^ (rng.random((300, 40)) < 0.05))
    settings = train_with_each_interface(
        "rows.npy", rows, estimators.RBM(3), "--hidden 3", hidden=3
    )
    assert settings["method"] == "ptt"


@pytest.mark.slow
def test_rbm_on_categorical_data_uses_the_zero_sum_gauge(train_with_each_interface, rng):
    frame = pd.DataFrame(rng.choice(["red", "green", "blue"], (130, 4)), columns=[*"abcd"])
    frame.to_csv("rows.csv", index=False)
    estimator = estimators.RBM(3)
    train_with_each_interface("rows.csv", frame, estimator, "--hidden 3", hidden=3)
    np.testing.assert_allclose(estimator.components_.reshape(3, 4, 3).sum(-1), 0, atol=1e-6)


@pytest.mark.slow
def test_rbm_on_an_alignment_uses_sequence_weights(train_with_each_interface, rng, seed):
    sequences = ["".join(row) for row in rng.choice([*"ACGU"], (40, 8))] + ["ACGUACGU"] * 5
    Path("a.fasta").write_text("".join(f">s{i}\n{x}\n" for i, x in enumerate(sequences)))
    options = {"hidden": 3, "method": "cd"}
    estimator = estimators.RBM(3, trainer="cd")
    table = ebm.read("a.fasta")
    train_with_each_interface("a.fasta", table, estimator, "--hidden 3 --method cd", **options)
    unweighted = ebm.train_model(jax.random.key(seed), "a.fasta", epochs=6, identity=0, **options)
    assert not np.allclose(unweighted.model.visible.bias, estimator.model_.visible.bias, atol=0.01)


@pytest.mark.slow
def test_classifier(train_with_each_interface, bits, kinds):
    np.save("bits.npy", bits)
    np.save("labels.npy", kinds)
    flags = "--model classifier --labels labels.npy"
    estimator = estimators.RBMClassifier(None)
    train_with_each_interface("bits.npy", bits, estimator, flags, kinds, model="classifier")


@pytest.mark.slow
def test_belief_net(train_with_each_interface, bits, kinds):
    np.save("bits.npy", bits)
    np.save("labels.npy", kinds)
    flags = "--model dbn --hidden 4 3 --labels labels.npy --fine-tune backprop"
    options = {"model": "dbn", "hidden": (4, 3), "fine_tune": "backprop"}
    estimator = estimators.DBNClassifier((4, 3), trainer="auto")
    train_with_each_interface("bits.npy", bits, estimator, flags, kinds, **options)


@pytest.mark.slow
def test_autoencoder(train_with_each_interface, rng):
    np.save("rows.npy", rows := rng.normal(size=(130, 12)))
    flags = "--model autoencoder --hidden 4 2"
    estimator = estimators.DeepAutoencoder((4, 2))
    train_with_each_interface(
        "rows.npy", rows, estimator, flags, model="autoencoder", hidden=[4, 2]
    )
