import jax
import pytest

import ebm_jax as ebm
from ebm_jax.cli.messages import format_flags


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("pass header_line=.", "pass --header-line."),
        ("header_line=0 or num_sweeps=3", "--header-line 0 or --sweeps 3"),
        ("use method='pcd' or `centered=False`", "use --method pcd or `--no-centered`"),
        ("method= requires centered=True", "--method requires --centered"),
        ("age=-99, 'sweeps=4 8' and runs/sweeps=1", "age=-99, 'sweeps=4 8' and runs/sweeps=1"),
    ],
)
def test_option_names_are_displayed_as_flags(message, expected):
    assert format_flags(message, ("header_line", "sweeps", "method", "centered")) == expected


def test_only_resource_exhaustion_is_reported_as_out_of_memory(cli, monkeypatch):
    def raise_runtime_error(*_):
        raise jax.errors.JaxRuntimeError(status)

    monkeypatch.setattr(ebm, "load", raise_runtime_error)
    status = "RESOURCE_EXHAUSTED: failed to allocate 1 TiB"
    assert "out of memory" in cli("evaluate r.npz bits.npy", code=1).err
    status = "INTERNAL: another error"
    with pytest.raises(RuntimeError, match="INTERNAL"):
        cli("evaluate r.npz bits.npy")
