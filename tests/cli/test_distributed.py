"""Two processes, connected over the loopback address."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import ebm_jax as ebm
from tests import cases

pytestmark = pytest.mark.slow

COMMAND = "train bits.npy --hidden 3 --method exact --optimizer sgd --batch-size 7 --epochs 100"
# The command, instrumented to print the row count of each batch read.
INSTRUMENTED_MAIN = """
import sys
from ebm_jax.cli.main import main
from ebm_jax.fitting.batches import BatchLoader
read = BatchLoader._read_rows
BatchLoader._read_rows = lambda self, rows: print("read", rows.shape[1]) or read(self, rows)
sys.exit(main())
"""


@pytest.fixture
def start_processes():
    started = []

    def start_processes(options, second_flags="", as_slurm=False, prelude=""):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        base_environment = {k: x for k, x in os.environ.items() if not k.lower().endswith("_proxy")}
        for index in range(2):
            environment = base_environment | {"JAX_PLATFORMS": "cpu"}
            cluster_flags = ""
            if as_slurm:
                slurm = {
                    "JOB_ID": 1,
                    "STEP_NODELIST": "127.0.0.1",
                    "NTASKS": 2,
                    "PROCID": index,
                    "LOCALID": 0,
                }
                environment |= {f"SLURM_{name}": str(x) for name, x in slurm.items()}
                environment["JAX_COORDINATOR_PORT"] = str(port)
                environment["JAX_COORDINATOR_BIND_ADDRESS"] = f"127.0.0.1:{port}"
            else:
                cluster_flags = f"--coordinator 127.0.0.1:{port} --process {index}/2"
            arguments = (
                f"{COMMAND} --distributed {cluster_flags} {options} {second_flags * index}".split()
            )
            with Path(f"log{index}").open("w") as log:
                command = [sys.executable, "-c", prelude + INSTRUMENTED_MAIN, *arguments]
                started.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
        return started[-2:]

    yield start_processes
    for process in started:
        process.kill()
        process.wait()


def get_last_step():
    return max((int(path.stem[5:]) for path in Path("run").glob("checkpoints/step*")), default=0)


def wait_for_progress(processes):
    initial_step = get_last_step()
    deadline = time.monotonic() + 200
    while get_last_step() <= initial_step:
        assert time.monotonic() < deadline
        assert all(x.poll() is None for x in processes), Path("log0").read_text()
        time.sleep(0.002)


def test_distributed_run_resumes_after_signals_and_matches_one_process(cli, start_processes):
    flags = "--out run --resume --checkpoint-every 0 --patience 0"
    first, second = start_processes(flags)
    wait_for_progress([first, second])
    second.kill()
    first.terminate()  # as a scheduler does; otherwise it waits for a long timeout
    time.sleep(1)
    first.kill()
    assert first.wait() != 0
    killed_at = get_last_step()

    # The second process has no run directory: the leader broadcasts the state.
    processes = start_processes(flags, second_flags="--out elsewhere", as_slurm=True)
    wait_for_progress(processes)
    processes[1].send_signal(signal.SIGTERM)
    assert [process.wait(200) for process in processes] == [75, 75]
    assert f"Resuming at step {killed_at}" in Path("log0").read_text()
    assert not Path("elsewhere").exists()
    reads = {line for line in Path("log1").read_text().splitlines() if line.startswith("read")}
    assert reads == {"read 4"}

    cli(f"{COMMAND} {flags} --devices 1")
    cli(f"{COMMAND} --out reference --patience 0")
    cases.assert_trees_close(ebm.load("run"), ebm.load("reference"), 1e-3)
    steps = [
        json.loads(line)["step"] for line in Path("run/metrics.jsonl").read_text().splitlines()
    ]
    assert steps == list(range(17, 1701, 17))


def test_processes_with_different_options_report_the_option(cli, start_processes):
    processes = start_processes("--out run", second_flags="--learning-rate 0.001")
    assert [process.wait(200) for process in processes] == [1, 1]
    assert "learning_rate differs" in Path("log1").read_text()


def test_leader_scores_the_test_data(cli, start_processes):
    processes = start_processes("--out run --epochs 2 --method pcd --test bits.npy")
    assert [process.wait(200) for process in processes] == [0, 0], Path("log0").read_text()
    assert json.loads(Path("run/test.json").read_text())["log_likelihood"] < 0


def test_fit_detects_processes_with_different_trainers(cli, start_processes):
    disable_check = (
        "import ebm_jax.runtime.devices as d; d.DeviceMesh.require_same = lambda *_: None"
    )
    processes = start_processes(
        "--out run", second_flags="--learning-rate 0.001", prelude=disable_check
    )
    assert [process.wait(200) for process in processes] == [1, 1]
    assert "drifted apart" in Path("log0").read_text()
