import os
import zlib
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

jax.config.update("jax_num_cpu_devices", 4)


def pytest_addoption(parser):
    parser.addoption(
        "--seed", type=int, default=0, help="base random seed; every test must pass with any value"
    )


@pytest.fixture
def seed(request):
    return zlib.crc32(f"{request.config.getoption('seed')} {request.node.nodeid}".encode()) >> 1


@pytest.fixture
def key(seed):
    return jax.random.key(seed)


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.fixture
def kinds(rng):
    """The pattern index of each row of `bits`."""
    return rng.integers(3, size=130)


@pytest.fixture
def bits(rng, kinds):
    """130 noisy copies of three 12-bit patterns."""
    patterns = np.kron(np.eye(3), np.ones(4))
    return np.abs(patterns[kinds] - (rng.random((130, 12)) < 0.05))


@pytest.fixture
def people(rng):
    """A mixed-type table with an ID and a free-text column, in which `town` determines `mood`."""
    towns = rng.permutation(120) % 3
    is_male = rng.permutation(120) % 2
    columns = {
        "id": 1000 + 7 * rng.permutation(120),
        "town": np.array(["Lima", "Oslo", "Pune"])[towns],
        "sex": np.array(["female", "male"])[is_male],
        "mood": np.array([1, 3, 4])[towns],
        "age": rng.integers(18, 80, 120),
        "height": (1.6 + 0.2 * is_male + 0.03 * rng.normal(size=120)).round(3),
        "remark": [f"seen on day {day}" for day in range(120)],
    }
    return pd.DataFrame(columns)


@pytest.fixture
def real_data():
    if "EBM_JAX_DATA" not in os.environ:
        pytest.skip("EBM_JAX_DATA is not set to a data set directory")
    return Path(os.environ["EBM_JAX_DATA"])
