import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import ebm_jax as ebm

pytestmark = pytest.mark.slow

TRAIN_FLAGS = "--out run --hidden 8 3 --epochs 300 --batch-size 20 --learning-rate 0.01"


@pytest.mark.parametrize(
    ("options", "stages"),
    [
        ("", ["layer 1", "layer 2", "fine-tune"]),
        ("--activation relu --tied --input-dropout 0.1", ["train"]),
    ],
)
def test_autoencoder_train_evaluate_transform_and_reconstruct(cli, bits, options, stages):
    cli(f"train bits.npy --model autoencoder {TRAIN_FLAGS} {options}")
    assert list(json.loads(Path("run/config.json").read_text())["plan"]["stages"]) == stages
    cli("reconstruct run bits.npy --out reconstructed.npy")
    cli("reconstruct run bits.npy --out reconstructed.png --image-shape 3 4")
    cli("transform run bits.npy --out codes.npy")
    error = json.loads(cli("evaluate run bits.npy --json").out)["squared_error"]
    assert error == pytest.approx(
        np.square(np.load("reconstructed.npy") - bits).sum(1).mean(), rel=1e-4
    )
    assert error < 0.3 * bits.var(0).sum()
    decoded = ebm.autoencoder.decode(ebm.load("run"), np.load("codes.npy"))
    np.testing.assert_allclose(decoded, np.load("reconstructed.npy"), atol=1e-5)
    assert "defines no likelihood" in cli("sample run --out a.npy", code=1).err


def test_vae_train_evaluate_and_sample(cli):
    cli(f"train bits.npy --model vae --draws 3 {TRAIN_FLAGS} --test bits.npy")
    scores = json.loads(cli("evaluate run bits.npy --json --draws 500").out)
    assert scores["log_likelihood"] > max(scores["elbo"], scores["independent_log_likelihood"] + 2)
    assert scores["squared_error"] < 1
    cli("sample run --num 500 --out samples.npy")
    assert np.corrcoef(np.load("samples.npy").T)[0, 1] > 0.4


@pytest.mark.parametrize(
    "model", ["autoencoder --hidden 6 2", "vae --hidden 6 2", "rbm --hidden 3"]
)
def test_word_counts_with_an_empty_document(cli, rng, bits, model):
    counts = rng.poisson(3 * bits) * (np.arange(130) > 0)[:, None]
    np.save("counts.npy", counts)
    cli(f"train counts.npy --out run --visible multinomial --epochs 300 --model {model}")
    cli("reconstruct run counts.npy --out reconstructed.npy")
    np.testing.assert_allclose(np.load("reconstructed.npy").sum(1), counts.sum(1), 1e-4)
    scores = json.loads(cli("evaluate run counts.npy --json --draws 100").out)
    assert np.isfinite([x for x in scores.values() if isinstance(x, float)]).all()


@pytest.mark.parametrize("model", ["autoencoder", "vae"])
def test_defaults_learn_documents_with_large_counts(cli, rng, model):
    probabilities = softmax(rng.normal(size=(300, 2)) @ rng.normal(size=(2, 20)), axis=1)
    counts = rng.multinomial(rng.integers(20_000, 60_000, 300), probabilities)
    np.save("counts.npy", counts)
    cli(f"train counts.npy --out run --visible multinomial --model {model} --hidden 32 2")
    unigram = counts.sum(1, keepdims=True) * counts.sum(0) / counts.sum()
    errors = ebm.reconstruction_error(ebm.load("run"), counts)
    assert errors.sum() < 0.1 * np.square(counts - unigram).sum()


def test_squared_error_uses_the_scale_of_the_data(cli, bits):
    np.save("reals.npy", 1000 + 50 * bits)
    cli(f"train reals.npy --model autoencoder {TRAIN_FLAGS}")
    error = json.loads(cli("evaluate run reals.npy --json").out)["squared_error"]
    assert 1 < error < 0.3 * 2500 * bits.var(0).sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("autoencoder --visible bernoulli", "values from 0 to 1"),
        ("vae --visible multinomial", "integers from 0"),
        ("autoencoder --activation relu --pretrain-epochs 2", "--activation sigmoid or"),
        ("vae --method pcd", "--method applies to RBM pretraining"),
        ("autoencoder --dropout 0.5", "use --input-dropout"),
        ("rbm --tied", "--tied requires --model autoencoder or"),
    ],
)
def test_invalid_options_are_rejected_before_any_output(cli, options, message):
    np.save("signed.npy", [[-1, 2], [3, 0]])
    assert message in cli(f"train signed.npy --out run --model {options}", code=1).err
    assert not Path("run").exists()
