import pytest


@pytest.fixture
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
