import json
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest

import ebm_jax as ebm
from tests import cases, oracle


def test_train_evaluate_sample_and_transform(cli, bits):
    stderr = cli("train bits.npy --out run --model rbm --hidden 6 --test bits.npy --seed 3").err
    assert "12 Bernoulli visible" in stderr
    assert "Device: " in stderr
    config = json.loads(Path("run/config.json").read_text())
    assert (config["format_version"], config["seed"], config["settings"]["hidden"]) == (1, 3, [6])
    assert config["split"] == {"train_rows": 117, "validation_rows": 13}
    assert {"versions", "data_checksum"} <= config.keys()
    assert "validation_log_likelihood" in Path("run/metrics.jsonl").read_text()

    scores = json.loads(cli("evaluate run bits.npy --json").out)
    assert scores == json.loads(Path("run/test.json").read_text())
    assert scores["log_likelihood"] > scores["independent_log_likelihood"] + 3
    cli("sample run/model.safetensors --num 300 --out out/samples.npy")
    samples = np.load("out/samples.npy")
    assert samples.shape == (300, 12)
    assert np.corrcoef(samples.T)[0, 1] > 0.4
    cli("sample run --num 9 --sweeps 5 --image-shape 3 4 --out samples.png")
    assert matplotlib.image.imread("samples.png").std() > 0
    cli("transform run bits.npy --out features.npy")
    np.testing.assert_array_equal(np.load("features.npy"), ebm.transform(ebm.load("run"), bits))


def test_evaluate_and_sample_an_npz_model(cli):
    reference = cases.model_r()[1]
    np.save("rows.npy", [[0, 1, 1]])
    exact = json.loads(cli("evaluate r.npz rows.npy --json").out)
    assert (exact["method"], exact["binarized"]) == ("exact", None)
    assert exact["log_partition"] == pytest.approx(cases.R_LOG_PARTITION, abs=1e-5)
    assert exact["log_likelihood"] == pytest.approx(np.log(0.266495), abs=1e-5)
    annealed = json.loads(cli("evaluate r.npz rows.npy --json --method annealing").out)
    assert annealed["reverse_log_likelihood"] == pytest.approx(np.log(0.266495), abs=0.05)
    assert 0 < annealed["standard_error"] < 0.01
    np.save("probabilities.npy", [[0.2, 0.9, 0.7]])
    assert "stochastically binarized" in cli("evaluate r.npz probabilities.npy").out
    assert (
        "-1.32 nats per example (exact; threshold"
        in cli("evaluate r.npz probabilities.npy --binarize threshold").out
    )
    cli("sample r.npz --num 20000 --out samples.npy")
    assert oracle.follows(np.load("samples.npy"), reference.visible.states, reference.marginal())


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        "--method cd --sweeps 2 --optimizer sgd --learning-rate 0.2 --no-centered",
        "--method cd-mean --optimizer momentum --schedule constant --validation bits.npy",
        "--method exact --l1 1e-4 --l2 1e-4 --sparsity-target 0.3 --sparsity-cost 0.1",
        "--chains 20 --hidden-type spin --validation 0.3 --weights weights.npy",
    ],
)
def test_training_options_beat_the_independent_baseline(cli, options):
    np.save("weights.npy", np.arange(130))
    cli(f"train bits.npy --out run --hidden 4 --epochs 100 --batch-size 10 {options}")
    scores = json.loads(cli("evaluate run bits.npy --json").out)
    assert scores["log_likelihood"] > scores["independent_log_likelihood"] + 2


@pytest.mark.slow
def test_categorical_codes_round_trip(cli, rng):
    np.save("codes.npy", rng.integers(3, size=(200, 1)).repeat(3, axis=1))
    cli("train codes.npy --out run --visible categorical --hidden 4")
    cli("sample run --num 200 --out samples.npy")
    samples = np.load("samples.npy")
    assert set(samples.ravel()) == {0, 1, 2}
    assert (samples == samples[:, :1]).all(1).mean() > 0.8
    np.save("unseen.npy", [[0, 1, 3]])
    assert "3 in column '3', expected one of 0, 1, 2" in cli("evaluate run unseen.npy", code=1).err


@pytest.mark.slow
def test_test_data_does_not_affect_the_model(cli, bits):
    np.save("flipped.npy", 1 - bits)
    for name in ("bits", "flipped"):
        cli(f"train bits.npy --out {name} --hidden 3 --epochs 9 --test {name}.npy")
    cases.assert_trees_equal(ebm.load("bits"), ebm.load("flipped"))


INVALID_COMMANDS = {
    "train missing.npy --out run": "neither a file",
    "train empty.npy --out run": "is empty",
    "train truncated.npy --out run": "is truncated",
    "train nan.npy --out run --model vae": "missing values (NaN)",
    "train bytes.npy --out run --visible bernoulli": "0 to 255",
    "train bytes.npy --out run --visible spin": "-1 or +1",
    "train bits.npy --out run --test bytes.npy": "--test: bytes.npy: the data has 3 columns",
    "train bits.npy --out run --validation 1.5": "fraction",
    "train bits.npy --out run --validation digits": "test rows",
    "train bits.npy --out run --hidden 0": "--hidden",
    "train bits.npy --out run --hidden 1000000000": "limit",
    "train bits.npy --out run --epochs -1": "--epochs",
    "train bits.npy --out run --learning-rate nan": "--learning-rate",
    "train bits.npy --out run --l2 -1": "--l2",
    "train bits.npy --out run --seed -1": "--seed",
    "train bits.npy --out run --max-time soon": "--max-time",
    "train bits.npy --out run --method cd --chains 5": "--chains",
    "train bits.npy --out run --weights bytes.npy": "130 weights",
    "train digits --out run --method exact --hidden 40": "25 binary units",
    "train bits.npy --out . --epochs 1": "holds other files",
    "train bits.npy --out r.npz": "r.npz",
    "train bits.npy --out run --hidden 3 4": "requires one size in --hidden",
    "train bits.npy --out run --model dbn --hidden 3": "at least two",
    "train bits.npy --out run --model classifier": "requires --labels",
    "train bits.npy --out run --model dbn --labels digits": "130 rows need 130 labels",
    "train bits.npy --out run --model dbn --labels constant.npy": "classes, got 1",
    "train bits.npy --out run --weights strings.npy": "must be an array of real numbers",
    "sample r.npz --label 1 --out a.npy": "no label",
    "predict r.npz r3.npy": "not trained with labels",
    "transform r.npz r3.npy --layer 2 --out a.npy": "layer must be one of 1",
    "evaluate r.npz bits.npy": "12 columns",
    "evaluate r.npz bytes.npy": "0 to 255",
    "evaluate bits.npy bits.npy": "not a model file",
    "evaluate run bits.npy": "no model file",
    "sample r.npz --num 0 --out a.npy": "--num",
    "sample r.npz --num 99999999999 --out a.npy": "limited",
    "sample r.npz --out a.txt": ".fa or .png",
    "transform r.npz bytes.npy --out a.npy": "0 to 255",
    "transform r.npz bytes.npy --out bytes.npy": "overwrite the input",
}


@pytest.mark.parametrize(("command", "message"), INVALID_COMMANDS.items())
def test_invalid_input_prints_one_error_and_writes_no_files(cli, command, message):
    Path("empty.npy").touch()
    Path("truncated.npy").write_bytes(Path("bits.npy").read_bytes()[:500])
    np.save("nan.npy", [[1, np.nan], [0, 1]])
    np.save("bytes.npy", [[0, 255, 0], [128, 0, 0]])
    np.save("constant.npy", np.ones(130))
    np.save("strings.npy", ["a"] * 130)
    np.save("r3.npy", np.eye(3))
    before = set(Path().iterdir())
    result = cli(command, code=1)
    assert result.err.count("error:") == 1
    assert message in result.err.splitlines()[-1]
    assert set(Path().iterdir()) == before


@pytest.mark.slow
def test_demo_beats_its_baseline_and_writes_an_image(cli):
    model, baseline = (float(line.split()[2]) for line in cli("demo").out.splitlines()[:2])
    assert model > baseline + 3
    assert matplotlib.image.imread("ebm-jax-demo.png").std() > 0


def test_help_and_import_do_not_load_jax():
    code = "import sys, ebm_jax.cli.main; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
