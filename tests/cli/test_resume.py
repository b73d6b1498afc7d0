"""Stopping and resuming `ebm-jax train`."""

import signal
from pathlib import Path

import numpy as np
import pytest

import ebm_jax as ebm
from tests import cases
from tests.stress import child, outputs

pytestmark = pytest.mark.slow


def get_last_step(directory):
    return max(outputs.get_latest_steps(directory).values())


def test_resume_after_signals_is_bitwise_identical(cli, rng):
    command = "train bits.npy --hidden 3 --epochs 40 --patience 0 --resume"
    cli(f"{command} --out reference")
    for signal_number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGKILL):
        trigger = child.SignalTrigger(rng.integers(20, 60), rng.integers(1000), signal_number)
        code = -9 if signal_number == signal.SIGKILL else 75
        result = child.run_command(f"{command} --out out --checkpoint-every 0", trigger)
        assert result.code == code, result.err
    assert 0 < get_last_step("out") < get_last_step("reference")
    cli(f"{command} --out out")
    resumed, reference = (
        outputs.read_contents(name) | {"config.json": None} for name in ("out", "reference")
    )
    assert resumed == reference


def test_max_time_saves_and_a_finished_run_exits_0(cli):
    command = "train bits.npy --out run --hidden 3 --epochs 4 --resume"
    assert "Stopped by --max-time" in cli(f"{command} --max-time 0", code=75).err
    assert "Resuming at step 1 of 8" in cli(command).err
    model = ebm.load("run")
    assert "already ended" in cli(command).err
    cases.assert_trees_equal(ebm.load("run"), model)


def test_extending_a_run_reports_the_schedule_change(cli):
    command = "train bits.npy --out run --hidden 3 --resume --epochs"
    cli(f"{command} 2")
    assert "from 2 to 8 epochs. The learning rate returns to 75%" in cli(f"{command} 8").err
    assert get_last_step("run") == 16
    assert "{'train': 8}, not {'train': 4}" in cli(f"{command} 4", code=1).err


def test_extended_constant_rate_run_equals_a_longer_run(cli):
    command = "train bits.npy --hidden 3 --schedule constant --validation 0 --resume"
    for directory, epochs in (("extended", 2), ("extended", 4), ("reference", 4)):
        cli(f"{command} --out {directory} --epochs {epochs}")
    cases.assert_trees_equal(ebm.load("extended"), ebm.load("reference"))


def test_early_stopped_run_resumes_only_with_larger_patience(cli, rng):
    np.save("noise.npy", rng.random((60, 30)) < 0.5)
    command = "train noise.npy --out run --hidden 8 --resume --learning-rate 0.05 --test noise.npy"
    assert "stopped improving" in cli(f"{command} --epochs 300 --patience 3").out
    assert "--patience" in cli(f"{command} --epochs 400 --patience 3").err
    cli(f"{command} --epochs 300 --patience 3")
    assert Path("run/test.json").exists()
    cli(f"{command.removesuffix('--test noise.npy')} --patience 0")
    assert get_last_step("run") == 300
    assert not Path("run/test.json").exists()


def test_resume_accepts_moved_data_and_rejects_changed_data(cli, bits):
    command = "--out run --hidden 3 --epochs 2"
    cli(f"train bits.npy {command}")
    np.save("moved.npy", bits.astype(bool))
    cli(f"train moved.npy {command} --resume")
    np.save("other.npy", bits[::-1])
    assert "other data" in cli(f"train other.npy {command} --resume", code=1).err
    assert "already holds a run" in cli(f"train bits.npy {command}", code=1).err


def test_resume_rejects_changed_settings(cli):
    command = "train bits.npy --out run --epochs 1"
    cli(f"{command} --hidden 3")
    for change in ("--hidden 4", "--method cd", "--seed 1", "--learning-rate 1"):
        stderr = cli(f"{command} --resume {change}", code=1).err
        assert f"its {change.split()[0][2:].replace('-', '_')} is" in stderr


def test_divergence_names_the_step_and_exits_3(cli, rng):
    np.save("reals.npy", rng.normal(size=(60, 3)))
    assert "diverged at step" in cli("train reals.npy --out run --learning-rate 1e6", code=3).err
    cli("sample run --out samples.npy")
    assert np.isfinite(np.load("samples.npy")).all()
