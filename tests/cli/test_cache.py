import os
import subprocess
import sys

import pytest

import ebm_jax as ebm
from tests import cases

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="XDG_CACHE_HOME applies only on Linux"
)


def run_score_command(tmp_path, cache_home):
    """Return the command's output and its number of cache misses."""
    environment = {k: x for k, x in os.environ.items() if not ("JAX" in k and "CACHE" in k)}
    environment |= {"XDG_CACHE_HOME": str(cache_home), "JAX_EXPLAIN_CACHE_MISSES": "1"}
    ebm.save(model := tmp_path / "r.safetensors", cases.model_r()[0])
    (data := tmp_path / "rows.csv").write_text("1,0,1\n0,1,1\n")
    command = [sys.executable, "-m", "ebm_jax", "score", model, data]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "ebm-jax: warning" not in process.stderr
    return process.stdout, process.stderr.count("PERSISTENT COMPILATION CACHE MISS")


@pytest.mark.slow
def test_cache_avoids_recompilation_and_tolerates_corruption(tmp_path):
    first, num_compiled = run_score_command(tmp_path, tmp_path)
    assert num_compiled > 0
    assert run_score_command(tmp_path, tmp_path) == (first, 0)
    directory = tmp_path / "ebm_jax" / "compiled"
    assert directory.stat().st_mode & 0o077 == 0
    for entry in directory.glob("*-cache"):
        entry.write_bytes(entry.read_bytes()[:50])
    assert run_score_command(tmp_path, tmp_path) == (first, num_compiled)
    assert run_score_command(tmp_path, tmp_path / "rows.csv")[0] == first  # not a directory
