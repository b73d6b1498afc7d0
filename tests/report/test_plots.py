import numpy as np
import pytest

import ebm_jax as ebm


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_code_map_shows_labels_verbatim(tmp_path):
    ax = ebm.plots.code_map([[0, 0], [1, 1], [2, 0]], ["_a", "$\\bad$", "_a"])
    assert get_legend_labels(ax) == ["$\\bad$", "_a"]
    assert len(np.unique(ax.collections[0].get_facecolors(), axis=0)) == 2
    ebm.plots.save(tmp_path / "map.png", ax)


def test_code_map_rejects_codes_that_are_not_two_dimensional(bits):
    with pytest.raises(ebm.InputError, match=r"codes must have shape \(any, 2\)"):
        ebm.plots.code_map(bits)


def test_logo_stacks_letters_outwards_by_magnitude():
    ax = ebm.plots.logo([[2, 1, -1, -3]], "ACGU")
    bottoms = [path.get_extents().y0 for path in ax.collections[0].get_paths()]
    np.testing.assert_allclose(bottoms, [0, -1, 1, -4], atol=1e-6)  # C, G, A, U


def test_history_draws_a_line_per_stage():
    records = [{"stage": stage, "step": i, "loss": -i} for i, stage in enumerate("aab")]
    ax = ebm.plots.history(records, "loss")
    assert get_legend_labels(ax) == ["a", "b"]
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[0, 0], [1, -1]], [[2, -2]]]
    with pytest.raises(ebm.InputError, match="no metric 'error'"):
        ebm.plots.history(records, "error")
