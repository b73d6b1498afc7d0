import json
from pathlib import Path

import numpy as np
import pytest

import ebm_jax as ebm
from tests import cases

pytestmark = pytest.mark.slow

NAMES = np.array(["cat", "dog", "élan"])


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ("--model dbn --hidden 8 8", "log_likelihood_bound"),
        ("--model dbn --hidden 8 8 --method cd-mean --fine-tune backprop", None),
        ("--model dbm --hidden 16 12", "log_likelihood_bound"),
        ("--model classifier --hidden 8", "log_likelihood"),
    ],
)
def test_labelled_model_train_evaluate_and_predict(cli, kinds, options, key):
    Path("labels.txt").write_text("\n".join(NAMES[kinds]), "utf-8")
    cli(f"train bits.npy --out run --labels labels.txt --epochs 300 --batch-size 20 {options}")
    scores = json.loads(cli("evaluate run bits.npy --labels labels.txt --json").out)
    assert scores["error_rate"] < 0.05
    assert {"log_likelihood", "log_likelihood_bound"} & scores.keys() == ({key} - {None})
    assert key is None or scores[key] > scores["independent_log_likelihood"] + 1
    predictions = np.array(cli("predict run bits.npy").out.split())
    assert (predictions != NAMES[kinds]).mean() == scores["error_rate"]
    cli("predict run bits.npy --probabilities --out p.npy")
    np.testing.assert_array_equal(NAMES[np.load("p.npy").argmax(1)], predictions)
    cli("transform run bits.npy --layer 1 --out features.npy")
    assert np.load("features.npy").shape == (130, 16 if "dbm" in options else 8)


def test_samples_have_the_requested_label(cli, kinds):
    # With 8 units per layer, pretraining can map two patterns to the same features.
    np.save("labels.npy", np.where(np.arange(130) % 2, 3 * kinds, -1))
    cli("train bits.npy --out run --model dbn --hidden 16 16 --labels labels.npy --unlabelled -1")
    assert ebm.load("run").classes == (0, 3, 6)
    cli("sample run --label 3 --num 200 --out samples.npy")
    assert np.load("samples.npy").mean(0).round().tolist() == [0] * 4 + [1] * 4 + [0] * 4
    assert "classes: 0, 3, 6" in cli("sample run --label 4 --out a.npy", code=1).err


def test_resume_extends_only_the_last_stage(cli):
    command = "train bits.npy --model dbn --hidden 4 3 --schedule constant --validation 0 --resume"
    cli(f"{command} --out extended --epochs 2 --max-time 0", code=75)
    assert "extended from 2 to 5" in cli(f"{command} --out extended --epochs 5").err
    cli(f"{command} --out reference --epochs 5 --pretrain-epochs 2")
    cases.assert_trees_equal(ebm.load("extended"), ebm.load("reference"))
