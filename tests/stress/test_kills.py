"""SIGKILL at random points of a job. EBM_JAX_KILLS=50 kills every kind of job 50 times."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.stress import child, jobs, outputs

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("working_directory")]

NUM_KILLS = int(os.environ.get("EBM_JAX_KILLS", 3))
JOBS = [("train", kind) for kind in ("dbm", "memory", "ratings")] + [("sweep", "rbm")]
if "EBM_JAX_KILLS" in os.environ:
    JOBS = [("train", kind) for kind in jobs.TRAIN_ARGUMENTS]
    JOBS += [("sweep", kind) for kind in jobs.SWEEP_KINDS]


def get_result_mtimes():
    return {path: path.stat().st_mtime_ns for path in Path("out").glob("runs/*/result.json")}


@pytest.mark.parametrize(("subcommand", "kind"), JOBS)
def test_killed_job_keeps_its_progress_and_matches_uninterrupted_job(
    rng, subcommand, kind, record_property
):
    command = jobs.make_command(subcommand, kind)
    uninterrupted = child.run_command(command)
    assert uninterrupted.code == 0, uninterrupted.err
    expected = outputs.read_contents("out")
    shutil.rmtree("out")

    counts = {"kills": 0, "kills_during_write": 0, "completions": 0}
    while counts["kills"] < NUM_KILLS or Path("out").exists():
        previous_steps = outputs.get_latest_steps("out")
        previous_mtimes = get_result_mtimes()
        previous_partial_files = set(outputs.find_partial_files("out"))
        # A write takes a few calls and thousands separate two writes, so small counts are favoured.
        trigger = child.SignalTrigger(
            write_index=rng.integers(uninterrupted.write_count // 2),
            call_count=int(3000 ** rng.random() ** 2),
        )
        result = child.run_command(command, trigger if counts["kills"] < NUM_KILLS else None)

        contents = outputs.read_contents("out")
        steps = outputs.get_latest_steps("out")
        partial_files = set(outputs.find_partial_files("out"))
        assert all(steps[run] >= step for run, step in previous_steps.items())
        assert previous_mtimes.items() <= get_result_mtimes().items()
        if result.code == -signal.SIGKILL:
            counts["kills"] += 1
            counts["kills_during_write"] += bool(partial_files - previous_partial_files)
            continue
        assert result.code == 0, result.err
        assert contents == expected
        assert not partial_files
        counts["completions"] += 1
        shutil.rmtree("out")
    record_property("counts", counts)
