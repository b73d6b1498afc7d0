import json
from pathlib import Path

import numpy as np
import pytest

import ebm_jax as ebm
from tests import cases

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "options", ["--hidden 0 --method mple", "--hidden 2 --method pt --rungs 4"]
)
def test_boltzmann_machine_train_evaluate_and_sample(cli, options):
    cli(f"train bits.npy --out run --model bm --epochs 150 --learning-rate 0.02 {options}")
    scores = json.loads(cli("evaluate run bits.npy --json").out)
    assert scores["log_likelihood"] > scores["independent_log_likelihood"] + 2
    cli("sample run --num 500 --out samples.npy")
    assert np.median(np.load("samples.npy").sum(1)) == 4
    assert "along the run's ladder" in cli("sample run --method ptt --out samples.npy").out


def test_default_trainer_learns_cluster_probabilities_and_resumes(cli, rng):
    rows = (rng.random((1000, 1)) < 0.8) ^ (rng.random((1000, 40)) < 0.05)
    np.save("rows.npy", rows)
    command = "train rows.npy --hidden 8 --epochs 600 --resume --out"
    assert "Training: PTT" in cli(f"{command} run").err
    assert (
        "along the run's ladder" in cli("sample run --method annealing --num 2000 --out a.npy").out
    )
    assert (np.load("a.npy").mean(1) > 0.5).mean() == pytest.approx(0.8, abs=0.12)
    assert json.loads(cli("evaluate run/model.safetensors rows.npy --method annealing --json").out)[
        "converged"
    ]
    cli(f"{command} resumed --max-time 0", code=75)
    cli(f"{command} resumed")
    cases.assert_trees_equal(*((ebm.load(x), ebm.load_ladder(x)) for x in ("run", "resumed")))


@pytest.mark.parametrize("rule", ["", "--rule unlearning --epochs 50", "--rule dense --degree 4"])
def test_hopfield_store_and_recall(cli, rng, rule):
    patterns = rng.random((3, 100)) < 0.5
    np.save("patterns.npy", patterns)
    np.save("cues.npy", patterns ^ (np.arange(100) < 15))
    cli(f"train patterns.npy --out run --model hopfield {rule}")
    for options in ("", "--synchronous", "--temperature 0.05 0.01 --sweeps 20"):
        assert "3 are fixed points" in cli(f"recall run cues.npy --out recalled.npy {options}").out
        assert (np.load("recalled.npy") == patterns).all()
    scores = json.loads(cli("evaluate run patterns.npy --json --max-temperatures 20").out)
    assert scores["stable_fraction"] == 1
    assert ("log_likelihood" in scores) == ("dense" not in rule)
    assert "already holds a run" in cli("train cues.npy --out run --model hopfield", code=1).err


def test_hopfield_requires_binary_patterns_and_warns_of_unstable_ones(cli):
    np.save("digits.npy", ebm.datasets.digits().train[:10])
    command = "train digits.npy --out run --model hopfield --rule hebbian"
    assert "two-valued" in cli(command, code=1).err
    assert "patterns are not stable" in cli(f"{command} --binarize threshold").err
    cli(f"{command} --binarize threshold --resume")
    assert "another model" in cli(f"{command} --resume".replace("digits", "bits"), code=1).err
    cli("recall run digits.npy --threshold --out recalled.png")
    cli("sample run --sweeps 20 --temperature 0.2 --out samples.png")
    assert Path("recalled.png").exists()
    assert "no hidden units" in cli("transform run digits.npy --out a.npy", code=1).err
    assert (
        "temperature"
        in cli("recall run digits.npy --threshold --out a.npy --temperature -1", code=1).err
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train bits.npy --out run --model hopfield --hidden 3", "does not accept --hidden"),
        ("train bits.npy --out run --rule hebbian", "--rule requires --model hopfield"),
        ("train bits.npy --out run --method mple", "--model bm --hidden 0"),
        ("train bits.npy --out run --model bm --method cd", "use --method pcd"),
        ("train bits.npy --out run --rungs 3", "--method pt"),
        ("recall r.npz bits.npy --out a.npy", "--model hopfield"),
        ("sample r.npz --method ptt --out a.npy", "requires a ladder"),
    ],
)
def test_conflicting_options_are_rejected(cli, command, message):
    assert message in cli(command, code=1).err
    assert not Path("run").exists()
