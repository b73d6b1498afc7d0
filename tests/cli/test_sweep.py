import csv
import subprocess
import sys
import time
from pathlib import Path

import pytest

import ebm_jax as ebm
from tests import cases

pytestmark = pytest.mark.slow

COMMAND = "sweep bits.npy --out out --method pcd --epochs 3"


def read_results():
    with Path("out/results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_sweep_run_equals_the_train_command(cli):
    stdout = cli(
        f"{COMMAND} --grid learning-rate=0.01,0.1 hidden=2,30 --seeds 2 --test bits.npy"
    ).out
    rows = read_results()
    assert [(x["learning_rate"], x["hidden"], x["seed"]) for x in rows[5:7]] == [
        ("0.1", "2", "1"),
        ("0.1", "30", "0"),
    ]
    assert all(
        float(x["validation_log_likelihood"]) < 0 and x["status"] == "finished" for x in rows
    )
    assert "8 of 8" in stdout
    assert {"results.png", "curves.png", "summary.csv"} <= {x.name for x in Path("out").iterdir()}
    cli("train bits.npy --out run --method pcd --epochs 3 --learning-rate 0.1 --hidden 2 --seed 1")
    cases.assert_trees_close(ebm.load(Path("out", rows[5]["folder"])), ebm.load("run"))
    assert (
        "its epochs is 3, not 4"
        in cli(f"{COMMAND} --epochs 4 --grid learning-rate=1 hidden=2", code=1).err
    )


def test_command_line_overrides_the_settings_file(cli):
    lines = ['Model = "autoencoder"', "seeds = 2", 'optimizer = "sgd"', "epochs = 2"]
    text = "\r\n".join([*lines, "[Grid]", "hidden = [2, [4, 2]]", "l2 = [5, 6]", "l1 = [5, 6]"])
    Path("s.toml").write_bytes(text.encode("utf-8-sig"))
    cli(
        "sweep bits.npy --out out --settings s.toml --seeds 1 --l1 0 "
        "--grid l2=0, 0.1 --plot-format svg"
    )
    assert [(x["hidden"], x["l2"]) for x in read_results()] == [
        ("2", "0.0"),
        ("2", "0.1"),
        ("4x2", "0.0"),
        ("4x2", "0.1"),
    ]
    assert '"optimizer": "sgd"' in Path("out/sweep.json").read_text()
    assert Path("out/results.svg").exists()


def test_killed_sweep_resumes_and_keeps_finished_runs(cli):
    command = (
        "sweep bits.npy --out out --method cd --hidden 2 --epochs 100 --grid l1=0,0.1 --seeds 5"
    )
    process = subprocess.Popen([sys.executable, "-m", "ebm_jax", *command.split()])
    while not list(Path("out").glob("runs/*/result.json")) and process.poll() is None:
        time.sleep(0.002)
    process.kill()
    process.wait()
    finished = {path: path.stat().st_mtime_ns for path in Path("out").glob("runs/*/result.json")}
    assert 0 < len(finished) < 10
    cli(f"{command} --max-time 0", code=75)
    for shard in range(2):
        cli(f"{command} --shard {shard}/2")
    assert [row["status"] in ("finished", "early_stopped") for row in read_results()] == [True] * 10
    assert finished == {path: path.stat().st_mtime_ns for path in finished}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--grid learning-rat=1", "did you mean learning-rate"),
        ("--grid hidden=4,many", "'many' is not a value of --hidden"),
        ("--grid hidden=4 8", "separate values by commas"),
        ("--grid learning-rate=0.1,-1", "--learning-rate must be finite and positive"),
        ("--grid optimizer=adam,newton", "not a value of --optimizer"),
        ("--grid seed=1,2", "use --seeds"),
        ("--grid epochs=1,2", "both an option and in the grid"),
        ("--grid l1=0 l1=1", "twice"),
        ("--grid hidden=4,8 --seeds 1000000000", "10,000 runs"),
        ("--grid binarize=sample,threshold", "different data"),
        ("--shard 3/3", "from 0 to N - 1"),
        ("--settings bits.npy", "not TOML"),
        ("--devices 99", "JAX sees"),
    ],
)
def test_invalid_sweep_is_rejected_before_training(cli, options, message):
    assert message in cli(f"{COMMAND} {options}", code=1).err
    assert not Path("out").exists()
