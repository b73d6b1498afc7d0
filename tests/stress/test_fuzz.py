"""A corrupted file gives a result or an `EbmError`. EBM_JAX_FUZZ=20 tests 20 times as many."""

import os
from pathlib import Path

import pytest

from tests.stress import child, fuzz

pytestmark = pytest.mark.slow

SCALE = int(os.environ.get("EBM_JAX_FUZZ", 1))
OPTIONAL_MODULES = {"hdf5": "h5py", "alignments": "Bio"}
ATTEMPTS = {
    "delimited": 400,
    "alignments": 300,
    "triples": 300,
    "labels": 500,
    "arrays": 500,
    "containers": 200,
    "hdf5": 100,
    "models": 500,
    "runs": 200,
    "commands": 40,
    "sweeps": 200,
    "settings": 300,
}


@pytest.mark.parametrize("target", ATTEMPTS)
def test_corrupted_file_is_read_or_rejected(tmp_path, monkeypatch, seed, target, record_property):
    if target in OPTIONAL_MODULES:
        pytest.importorskip(OPTIONAL_MODULES[target])
    monkeypatch.chdir(tmp_path)
    attempts = range(SCALE * ATTEMPTS[target])
    code, result = child.run_function(
        fuzz.read_corrupted_files, getattr(fuzz, f"write_{target}"), seed, attempts
    )
    assert code == 0, [path.read_text() for path in Path().glob("attempt")]
    counts, failures = result
    record_property("counts", dict(counts))
    assert not failures, "\n\n".join(failures)
    assert counts["rejected"] > 0 < counts["read"]
