import pytest

from tests.stress import jobs


@pytest.fixture
def working_directory(tmp_path, monkeypatch, rng):
    """Change to a temporary directory that contains the jobs' input files."""
    monkeypatch.chdir(tmp_path)
    jobs.write_inputs(rng)
