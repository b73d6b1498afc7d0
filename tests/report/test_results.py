import numpy as np
import pytest
from scipy import stats

import ebm_jax as ebm
from ebm_jax.report.results import Outcome


@pytest.fixture
def results():
    def make_outcome(hidden, seed, score, status="finished"):
        history = [{"step": step, "validation_score": score * step} for step in range(1, seed + 3)]
        metrics = {"score": score, "score_converged": seed > 0}
        return Outcome({"hidden": hidden}, seed, status, metrics, history=history)

    runs = [(8, 0, 1.0), (8, 1, 2.0), (8, 2, 99.0, "diverged"), (4, 1, 5.0)]
    return ebm.Results((make_outcome(*run) for run in runs), lambda outcome: outcome.seed)


def test_summary_averages_completed_runs_with_student_intervals(results):
    first, second = results.summary()
    assert first == {
        "hidden": 8,
        "runs": 2,
        "diverged": 1,
        "not_converged": 1,
        "score": 1.5,
        "score_ci": pytest.approx(stats.t.ppf(0.975, 1) * stats.sem([1, 2])),
    }
    assert np.isnan(second["score_ci"])
    assert repr(results) == "Results(1 diverged, 3 finished)"


def test_where_selects_runs_and_rejects_unknown_columns(results):
    assert results.where(hidden=4).model(0) == 1
    with pytest.raises(ebm.InputError, match="no column depth"):
        results.where(depth=2)


def test_sweep_plots_show_the_means(results):
    assert ebm.plots.summary(results).lines[0].get_ydata().tolist() == [5, 1.5]
    curves = [line.get_ydata().tolist() for line in ebm.plots.curves(results).lines]
    assert curves == [[1.5, 3], [5, 10, 15]]
