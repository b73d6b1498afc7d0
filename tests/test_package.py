import subprocess
import sys

import pytest

import ebm_jax as ebm
from tests.stress import child

# `jax_num_cpu_devices` can only be set before a backend is initialized.
ASSERT_JAX_IS_UNTOUCHED = """
import jax
jax.config.update("jax_num_cpu_devices", 3)
assert len(jax.devices("cpu")) == 3
assert not jax.config.jax_enable_x64
"""


def run_without_modules(module_names, code):
    """Run `code` in a new interpreter in which importing any of `module_names` fails."""
    setup = f"import sys; sys.modules.update(dict.fromkeys({module_names!r}))\n"
    subprocess.run([sys.executable, "-c", setup + code + ASSERT_JAX_IS_UNTOUCHED], check=True)


def test_every_exported_name_resolves():
    assert "fit" in ebm.__all__
    assert all(getattr(ebm, name) is not None for name in ebm.__all__)


def test_core_imports_only_jax_libraries_and_initializes_no_backend():
    run_without_modules(
        ["sklearn", "matplotlib", "pooch", "tyro", "safetensors", "filelock"],
        "import ebm_jax as ebm; ebm.rbm, ebm.pcd, ebm.fit, ebm.log_likelihood, ebm.sample",
    )


@pytest.mark.slow
def test_every_module_imports_without_extras_and_initializes_no_backend():
    run_without_modules(
        ["Bio", "h5py", "jinja2", "networkx", "pandas", "pooch"],
        f"import {', '.join(child.list_package_modules())}",
    )
