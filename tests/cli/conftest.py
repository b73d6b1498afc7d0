import shlex
from typing import NamedTuple

import numpy as np
import pytest

from ebm_jax.cli.main import main
from tests import cases


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, bits):
    """Return a command runner for a directory that contains `bits.npy` and model R as `r.npz`."""
    monkeypatch.chdir(tmp_path)
    np.save("bits.npy", bits)
    weights = cases.model_r()[1].weights
    np.savez("r.npz", weights=weights, visible_bias=[0.1, -0.2, 0.3], hidden_bias=[-0.5, 0.25])

    def run_command(command, code=0):
        result = CommandResult(main(shlex.split(command)), *capsys.readouterr())
        assert result.code == code, result.err
        return result

    return run_command
