"""Run and sweep directories under a full disk, a concurrent process and corrupt files."""

import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest

import ebm_jax as ebm
from ebm_jax.cli.main import main
from ebm_jax.io import files
from tests import cases
from tests.stress import child, jobs, outputs

pytestmark = pytest.mark.usefixtures("working_directory")

TRAINER = ebm.cd()
ROWS = np.eye(3)
LOCK_MESSAGE = "another process is training in out"


def run_training(directory="out", *callbacks, resume=True):
    writer = ebm.RunFolder(directory, resume=resume, trained_on=ROWS, every_seconds=0)
    options = {"num_epochs": 3, "validation": ROWS, "callbacks": [writer, *callbacks]}
    return ebm.fit(jax.random.key(0), TRAINER, cases.model_r()[0], ROWS, **options)


def make_sweep_run(key):
    return TRAINER, cases.model_r()[0]


def score_first_weight(key, model, rows, **_):
    return {"weight": ebm.rbm.weights(model)[0, 0]}


def run_sweep(directory="out"):
    options = {"folder": directory, "resume": True, "every_seconds": 0, "score": score_first_weight}
    return ebm.sweep(make_sweep_run, ROWS, {}, 2, num_epochs=1, **options)


def make_failing_fsync(write_limit):
    """Return an `os.fsync` that simulates a full disk after `write_limit` calls."""
    write_counter = itertools.count()

    def fsync(descriptor):
        if next(write_counter) >= write_limit:
            os.ftruncate(descriptor, 1)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return fsync


@pytest.mark.parametrize(
    ("run_job", "select_limits"),
    [
        pytest.param(run_training, range, id="train"),
        # A sweep repeats a run's writes, so only its first, one middle and its last are tested.
        pytest.param(
            run_sweep,
            lambda count: [0, count // 3, *range(count - 3, count)],
            id="sweep",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_job_resumes_after_disk_fills_at_any_write(monkeypatch, run_job, select_limits):
    writes = []
    monkeypatch.setattr(os, "fsync", writes.append)
    run_job("expected")
    expected = outputs.read_contents("expected")
    assert len(writes) > 10

    for write_limit in select_limits(len(writes)):
        monkeypatch.setattr(os, "fsync", make_failing_fsync(write_limit))
        with pytest.raises(OSError, match="No space left on device: 'out"):
            run_job()
        assert not outputs.find_partial_files("out")
        outputs.read_contents("out")  # raises if a file is corrupt
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)
        run_job()
        assert outputs.read_contents("out") == expected
        shutil.rmtree("out")


@pytest.mark.slow
def test_command_names_file_that_exceeds_size_limit_and_resumes():
    command = jobs.make_command("train", "rbm").replace("--test bits.npy", "")
    assert child.run_command(command).code == 0
    expected = outputs.read_contents("out")
    checkpoint_bytes = max(path.stat().st_size for path in Path("out/checkpoints").iterdir())
    shutil.rmtree("out")

    for limit, name in ((100, "out/config.json"), (checkpoint_bytes - 200, "out/checkpoints/step")):
        result = child.run_command(command, max_file_bytes=limit)
        assert result.code == 1
        assert f"File too large: '{name}" in result.err.splitlines()[-1]
    assert ebm.load("out")
    assert child.run_command(command).code == 0
    assert outputs.read_contents("out") == expected


@pytest.mark.slow
def test_command_mentions_tmpdir_when_temporary_file_exceeds_size_limit():
    result = child.run_command("inspect ratings.csv", max_file_bytes=100)
    assert result.code == 1
    assert "File too large" in result.err
    assert "TMPDIR" in result.err


@pytest.mark.parametrize("resume", [False, True])
def test_concurrent_run_is_rejected_without_affecting_first_run(resume):
    def start_concurrent_run(run):
        with pytest.raises(ebm.InputError, match=LOCK_MESSAGE):
            run_training(resume=resume)

    run_training("expected")
    run_training("out", start_concurrent_run)
    assert outputs.read_contents("out") == outputs.read_contents("expected")


@pytest.mark.slow
def test_second_process_is_rejected_from_locked_directory():
    def start_second_process(run):
        result = child.run_command(jobs.make_command("train", "memory"))
        assert result.code == 1
        assert result.err == f"ebm-jax: error: {LOCK_MESSAGE}\n"
        return True

    assert run_training("out", start_second_process).status == "stopped"


@pytest.mark.slow
def test_sweep_skips_locked_run():
    run_sweep()
    run_directory = min(Path("out/runs").iterdir())
    (run_directory / "result.json").unlink()
    with filelock.FileLock(run_directory / ".lock"):
        assert [row["status"] for row in run_sweep().rows] == ["pending", "finished"]
    assert [row["status"] for row in run_sweep().rows] == ["finished"] * 2


def update_header(path, **changes):
    header, arrays = files.read_tensors(path, "checkpoint")
    files.write_tensors(path, "checkpoint", header | changes, arrays)


CORRUPTIONS = {
    "empty": lambda path: path.write_bytes(b""),
    "zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "one byte": lambda path: path.write_bytes(path.read_bytes().replace(b"finished", b"fimished")),
    "model file": lambda path: shutil.copy("out/model.safetensors", path),
    "invalid header": lambda path: update_header(path, step="3"),
}


@pytest.mark.parametrize("corrupt_file", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_corrupt_latest_checkpoint_is_reported_and_recomputed(corrupt_file):
    run_training()
    expected = outputs.read_contents("out")
    latest_path = max(Path("out/checkpoints").iterdir())
    expected[f"model-{latest_path.name}"] = expected["model.safetensors"]  # a backup of the model
    corrupt_file(latest_path)
    with pytest.warns(UserWarning, match=f"{latest_path.name}.*checkpoint before"):
        run_training()
    assert outputs.read_contents("out") == expected


def test_resume_keeps_unrelated_files_and_removes_partial_files():
    run_training()
    unrelated_path = Path("out/checkpoints/step-0000000003 (copy).safetensors")
    partial_path = Path("out/checkpoints/.step-0000000007.safetensors.partial")
    unrelated_path.touch()
    partial_path.touch()
    assert run_training().is_done
    assert unrelated_path.exists()
    assert not partial_path.exists()


@pytest.mark.parametrize(
    ("run_job", "names"),
    [
        (run_training, ["config.json"]),
        pytest.param(run_sweep, ["result.json", "sweep.json"], marks=pytest.mark.slow),
    ],
)
def test_error_names_corrupt_json_file(run_job, names):
    run_job()
    for name, content in itertools.product(names, ["", "[]", '{"format_version": 1}', "[" * 5000]):
        min(Path("out").rglob(name)).write_text(content)
        with pytest.raises(ebm.InputError, match=f"{name} is damaged"):
            run_job()


@pytest.mark.parametrize("settings", [{"hidden": 3}, {"batch_size": "ten"}, {"learning_rate": []}])
def test_error_names_config_with_invalid_setting_type(settings, capsys):
    config = {"format_version": 1, "settings": settings, "plan": {"stages": {"train": 1}}}
    files.write_atomically("out/config.json", json.dumps(config).encode())
    assert main(["train", "bits.npy", "--out", "out", "--resume"]) == 1
    assert "config.json is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("digit_count", "message"), [(20, "10,000 runs"), (5000, "s.toml is not TOML")]
)
def test_settings_file_with_huge_integer_is_rejected(digit_count, message, capsys):
    Path("s.toml").write_text(f"seeds = {'9' * digit_count}")
    assert main(["sweep", "bits.npy", "--out", "out", "--settings", "s.toml"]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("subcommand", "name", "section"),
    [("train", "config.json", "settings"), ("sweep", "sweep.json", "common")],
)
def test_option_missing_from_stored_settings_takes_its_default(subcommand, name, section):
    command = jobs.make_command(subcommand, "rbm")
    assert child.run_command(f"{command} --max-time 0").code == 75
    path = Path("out", name)
    record = json.loads(path.read_text())
    del record[section]["l1"]
    path.write_text(json.dumps(record))
    assert "its l1 is None, not 0.1" in child.run_command(f"{command} --l1 0.1").err
    assert child.run_command(f"{command} --max-time 0").code == 75
