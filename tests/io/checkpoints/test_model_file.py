import os

import numpy as np
import pytest
import safetensors.numpy

import ebm_jax as ebm
from ebm_jax.io import files
from tests import cases


@pytest.fixture
def path(tmp_path):
    ebm.save(tmp_path / "model.safetensors", cases.model_r()[0])
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(("visible", "hidden"), cases.PAIRS)
def test_model_round_trips(rng, path, visible, hidden):
    model = cases.rbm(rng, visible, hidden)[0]
    ebm.save(path, model)
    cases.assert_trees_equal(ebm.load(path, unit_types=[cases.Ternary]), model)


def test_user_unit_type_requires_unit_types(rng, path):
    ebm.save(path, cases.rbm(rng, "ternary")[0])
    with pytest.raises(ebm.InputError, match=r"unit_types=\[Ternary\]"):
        ebm.load(path)


def test_every_truncation_and_bit_flip_is_detected(path):
    content = path.read_bytes()
    for offset in range(len(content)):
        flipped = content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]
        for damaged in (content[:offset], flipped):
            path.write_bytes(damaged)
            with pytest.raises(ebm.InputError, match=path.name):
                ebm.load(path)


def test_other_formats_and_newer_versions_are_rejected(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "FORMAT_VERSION", 99)
        ebm.save(path, cases.model_r()[0])
    with pytest.raises(ebm.InputError, match="format version 99"):
        ebm.load(path)
    safetensors.numpy.save_file({"weight": np.zeros(2)}, path)
    with pytest.raises(ebm.InputError, match="not an ebm_jax model"):
        ebm.load(path)


def test_failed_write_keeps_the_previous_file(path, rng, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=path.name):
        ebm.save(path, cases.rbm(rng)[0])
    cases.assert_trees_equal(ebm.load(path), cases.model_r()[0])
    assert list(path.parent.iterdir()) == [path]


def test_npz_loads_as_bernoulli_rbm(tmp_path):
    path = tmp_path / "rbm.npz"
    model, reference = cases.model_r()
    biases = {"visible_bias": [[0.1, -0.2, 0.3]], "hidden_bias": [-0.5, 0.25]}
    np.savez(path, weights=reference.weights, **biases)
    cases.assert_trees_equal(ebm.load(path), model)
    np.savez(path, weights=reference.weights.T, **biases)
    with pytest.raises(ebm.InputError, match="visible × hidden"):
        ebm.load(path)
    np.savez(path, W=reference.weights, **biases)
    with pytest.raises(ebm.InputError, match="must contain weights"):
        ebm.load(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ebm.InputError, match="truncated"):
        ebm.load(path)


@pytest.mark.parametrize("header", [[], {"type": "Network"}, {"type": "Dense", "fields": {"x": 1}}])
def test_invalid_header_with_valid_checksum_is_rejected(path, header):
    files.write_tensors(path, "model", header, {})
    with pytest.raises(ebm.InputError, match=path.name):
        ebm.load(path)
