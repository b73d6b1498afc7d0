"""Each experiment, run with `--quick`, must beat a baseline or match a known value."""

import json
import runpy
import sys
from itertools import product
from typing import get_args

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import ebm_jax as ebm
from experiments import tables
from experiments.benchmarks import command, problems, rbm, report, timing
from experiments.classics import ising
from experiments.papers import dbm_classifier
from tests import oracle

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning"),  # from runpy
]

# Log-likelihoods of independent pixels.
MNIST_BASELINE = -206
DIGITS_BASELINE = -27.1
# The squared reconstruction error of the mean MNIST image.
MNIST_MEAN_IMAGE_ERROR = 53


@pytest.fixture
def run_experiment(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)

    def run(module, *options, name=None):
        arguments = ["--quick", "--seed", str(seed), "--out", str(tmp_path), *options]
        monkeypatch.setattr(sys, "argv", [module, *arguments])
        runpy.run_module(f"experiments.{module}", run_name="__main__")
        return json.loads((tmp_path / f"{name or module.split('.')[-1]}.json").read_text())

    return run


def test_released_rbm_estimates_bracket_published_likelihood(run_experiment, real_data):
    results = run_experiment("papers.released_rbm")
    # With 50 temperatures, AIS is biased high and RAISE low.
    assert -86.34 - 3 < results["ais"]["value"] < -72
    assert -140 < results["raise"]["value"] < -86.34 + 3


@pytest.mark.parametrize("script", ["textbook_rbm", "default_rbm", "best_rbm", "dbm"])
def test_generative_model_beats_independent_pixels(run_experiment, real_data, script):
    results = run_experiment(f"papers.{script}")
    assert MNIST_BASELINE + 20 < results["ais"]["value"] < -60


@pytest.mark.parametrize("script", ["dbn", "backprop", "classifier", "dbm_classifier"])
def test_classifier_beats_chance(run_experiment, real_data, script):
    assert run_experiment(f"papers.{script}")["error_rate"] < 0.6


def test_precomputed_mean_field_matches_unrolled_dbm(rng, bits, kinds):
    layers = [ebm.rbm.layer("bernoulli", size) for size in (12, 5, 4)]
    model = ebm.dbm.create(layers, [rng.normal(size=(12, 5)), rng.normal(0, 0.5, (5, 4))])
    rows = dbm_classifier.append_mean_field(model, bits)
    np.testing.assert_allclose(
        ebm.transform(dbm_classifier.unroll_dbm(model, kinds), rows),
        ebm.transform(ebm.feedforward.unroll(model, labels=kinds, strengthen=False), bits),
        atol=1e-4,
    )


def test_autoencoder_fine_tuning_reduces_error(run_experiment, real_data):
    errors = run_experiment("papers.autoencoder")["squared_error"]["test"]
    assert errors["pretrained"] < errors["pretrained only"] < MNIST_MEAN_IMAGE_ERROR
    assert errors["PCA"] == pytest.approx(14.5, abs=1)  # 13.87 with all 60,000 training images


def test_2d_codes_separate_digits(run_experiment, real_data):
    results = run_experiment("papers.code_map")
    for name, min_accuracy in {"autoencoder": 0.18, "PCA": 0.25}.items():  # chance is 0.1
        assert results[name]["neighbor_accuracy"] > min_accuracy
        assert results[name]["squared_error"] < MNIST_MEAN_IMAGE_ERROR


def test_vae_likelihood_beats_elbo_and_independent_pixels(run_experiment, real_data):
    for scores in run_experiment("papers.vae")["by_draws"].values():
        assert max(scores["elbo"], -190) < scores["log_likelihood"] < -60


def test_retrieval_precision_beats_chance(run_experiment, real_data):
    precisions = run_experiment("papers.retrieval")["precision_at_100"]["10"]
    assert min(precisions.values()) > 0.35  # chance is 0.27


def test_replicated_softmax_beats_unigram(run_experiment):
    perplexities = run_experiment("papers.replicated_softmax")["perplexity"]
    assert max(perplexities["exact"], perplexities["CD"]) < perplexities["unigram"]


def test_face_codes_explain_variance(run_experiment, real_data):
    errors = run_experiment("papers.faces")["squared_error"]["test"]
    assert max(errors.values()) < 400  # the total variance is 625


def test_representation_lessons_hold(run_experiment, real_data):
    results = run_experiment("papers.lessons")
    assert results["saturation"]["cross-entropy"] < results["saturation"]["squared error"] / 3
    assert results["spiral"]["distance_within"] < results["spiral"]["distance_beyond"] / 3
    assert min(min(scores) for scores in results["separability"].values()) > 0.5
    assert results["separation"]["decoders"] < results["separation"]["halves"]


def test_gradient_estimators_learn_bars_and_stripes(run_experiment):
    results = run_experiment("ablations.estimators")
    cd, exact = results["rows"]
    uniform = -16 * np.log(2)
    for row in (cd, exact):
        assert row["runs"] == 2
        assert uniform + 3 < row["best"] < results["ceiling"]
    assert cd["variance"] > 0


def test_centering_variants_learn_bars_and_stripes(run_experiment):
    (rows,) = run_experiment("ablations.centering")["tables"].values()
    # Over 16 rows, the uniform distribution scores −99.8 and the data distribution −41.6.
    assert [-85 < row["best"] < -41.6 for row in rows] == [True] * 3


def test_higher_learning_rate_scores_higher(run_experiment):
    low, high = (x["test_log_likelihood"] for x in run_experiment("ablations.optimizers")["rows"])
    assert max(low, DIGITS_BASELINE + 1) < high


def test_depth_ablation_beats_chance(run_experiment, real_data):
    assert run_experiment("ablations.depth")["rows"][0]["test_error_rate"] < 0.4


def test_uci_selects_lower_decay_and_beats_independent_bits(run_experiment, real_data):
    results = run_experiment("ablations.uci")["mushrooms"]
    assert results["decay"] == 1e-4
    assert -32.5 < results["test_log_likelihood"] < -9  # independent bits score −34.2


def test_mixed_precision_matches_float32(run_experiment):
    rows = run_experiment("ablations.precision")["rows"]
    float32, mixed = (row["test_log_likelihood"] for row in rows)
    assert 0 < abs(float32 - mixed) < 0.1
    assert float32 > DIGITS_BASELINE + 1


def test_sweep_and_train_commands_reach_same_score(run_experiment):
    results = run_experiment("ablations.speed", name="sweep_commands")
    assert results["runs"] == 1
    assert results["train_log_likelihood"] > DIGITS_BASELINE + 1
    assert results["sweep_log_likelihood"] == pytest.approx(
        results["train_log_likelihood"], abs=0.3
    )


@pytest.mark.optimized
def test_protein_samples_match_statistics(run_experiment, real_data, tmp_path):
    results = run_experiment("science.proteins")
    assert results["one_point_r"] > 0.9
    assert results["two_point_r"] > 0.5  # independent sites score 0
    assert (tmp_path / "ww-samples.fasta").read_text().count(">") == 1000


def test_artificial_genomes_match_statistics(run_experiment, real_data):
    results = run_experiment("science.genomes", name="artificial_genomes")["sets"]["RBM"]
    assert results["frequency_r"] > 0.9
    assert results["covariance_r"] > 0.5  # independent sites score 0


def test_rating_models_beat_mean_rating(run_experiment):
    results = run_experiment("science.movielens")
    assert max(errors[0] for errors in results["rmse"].values()) < results["mean_rating_rmse"][0]


@pytest.mark.optimized
def test_rbm_imputer_beats_item_means(run_experiment):
    imputers = run_experiment("science.questionnaire")["imputers"]
    assert imputers["RBMImputer"]["rmse"] < imputers["each item's mean"]["rmse"] - 0.05
    assert imputers["RBMImputer"]["right"] > imputers["each item's mean"]["right"] + 0.05


def test_hopfield_capacity_depends_on_rule(run_experiment):
    capacity = run_experiment("classics.hopfield")["capacity"]
    assert capacity["hebbian"]["0.3"] < 0.5 < capacity["pseudo-inverse"]["0.3"]
    assert min(curve["0.05"] for curve in capacity.values()) > 0.5


def test_encoder_problem_is_solved(run_experiment):
    assert run_experiment("classics.encoder")["solved"] >= 3


def test_ising_estimates_match_exact_solution(run_experiment):
    results = run_experiment("classics.ising")
    for name in ("log_partition", "internal_energy"):
        assert abs(results["lattices"][0][name]["z"]) < oracle.STANDARD_ERRORS
    assert min(results["recovery"].values()) > 0.99


def test_kaufman_formula_matches_density_of_states(real_data):
    log_counts = np.load(real_data / "ising" / "ising-entropies.npz")
    for side, temperature in product((16, 32), ising.TEMPERATURES):
        energies = np.arange(-2 * side**2, 2 * side**2 + 1, 4)
        terms = log_counts[str(side)] - energies / temperature
        assert ising.compute_exact_log_partition(side, 1 / temperature) == pytest.approx(
            logsumexp(terms)
        )
        assert ising.compute_exact_energy(side, 1 / temperature) == pytest.approx(
            softmax(terms) @ energies
        )


def test_only_gibbs_sampling_misweights_two_modes(run_experiment):
    results = run_experiment("classics.two_modes")
    assert results["exact"] == pytest.approx(0.8, abs=1e-3)
    assert [abs(x - 0.8) < 0.09 for x in results["shares"].values()] == [True, True, True, False]


def test_ptt_matches_cluster_fractions_and_log_partition(run_experiment):
    results = run_experiment("classics.clusters", name="zeros_and_ones")
    assert results["ptt"]["shares"] == pytest.approx(results["shares"], abs=0.2)
    assert results["ptt"]["tracked_log_partition"] == pytest.approx(
        results["ptt"]["log_partition"], abs=1
    )
    assert results["ptt"]["log_likelihood"] > DIGITS_BASELINE + 3


def test_docs_tables_match_results_files():
    for page in tables.DOCS_DIRECTORY.rglob("*.md"):
        text = page.read_text("utf-8")
        assert tables.update_tables(text) == text, "run python -m experiments.tables"


# The metrics that the peer libraries reach in each row with `--quick`, or None for a row without
# metrics. A tolerance is at least five standard deviations of one call.
ENERGY_DECREASE = pytest.approx([0.9], abs=0.2)
PCD_METRICS = pytest.approx([2.21, 13.08], rel=0.15)
SWEEP_METRICS = pytest.approx([2.24, 13.38], rel=0.07)
LOOP_METRICS = pytest.approx([2.21, 11.94], rel=0.07)
LOG_PARTITION_INCREASE = 0.7525
EXPECTED_METRICS = {
    "rbm": [
        ENERGY_DECREASE,
        PCD_METRICS,
        pytest.approx([2.22, 11.72], rel=0.05),
        pytest.approx([LOG_PARTITION_INCREASE], abs=0.04),
    ],
    "trainers": [
        pytest.approx([0.144, 3.45], rel=0.3),  # rbms applies Adam to uncentered parameters
        pytest.approx([2.125, 5.68], rel=0.08),
        None,
        pytest.approx([2.205, 9.04], rel=0.01),
        pytest.approx([6.943], rel=0.01),
        SWEEP_METRICS,
    ],
    "units": [
        pytest.approx([0.21], abs=0.09),
        pytest.approx([0.17], abs=0.12),
        pytest.approx([0.32], abs=0.6),
        pytest.approx([0.53], abs=0.12),
        pytest.approx([0.007], abs=0.02),
        pytest.approx([4.71], abs=0.35),
    ],
    "scoring": [
        pytest.approx([LOG_PARTITION_INCREASE], rel=1e-3),
        pytest.approx([-0.4204], rel=1e-3),
        ENERGY_DECREASE,
    ],
    "deep": [
        pytest.approx([0.951, 0.468], rel=0.08),
        pytest.approx([1.037], rel=0.04),
        pytest.approx([0.952, 0.472], rel=0.15),
        pytest.approx([0.0765], rel=0.1),
    ],
    "lateral": [
        pytest.approx([-7.02], abs=1),
        pytest.approx([0.4183], rel=0.02),
        pytest.approx([0.4183], rel=0.02),
    ],
    "fronts": [
        LOOP_METRICS,
        PCD_METRICS,
        ENERGY_DECREASE,
        pytest.approx([0.0917], rel=1e-3),
        None,
        pytest.approx([2.06, 95], rel=0.45),
    ],
    "files": [pytest.approx([x], rel=1e-3) for x in (0.1206, 0.6395, 0.1206, 5.459, 0.0694)],
    "scaling": [ENERGY_DECREASE, ENERGY_DECREASE],
    "gpu": [ENERGY_DECREASE, LOOP_METRICS, SWEEP_METRICS],
}


@pytest.mark.parametrize("section", get_args(command.Section))
def test_benchmark_metrics_match_peers(run_experiment, section):
    options = "--sections", section, "--repeats", "0", "--peers", "pandas"
    rows = run_experiment("benchmarks", *options)["sections"][section]
    assert {len(report.format_cells(row)) for row in rows} == {len(report.HEADER)}
    assert [row["figures"] for row in rows] == EXPECTED_METRICS[section]


def test_race_stops_at_first_model_to_reach_target(run_experiment, real_data):
    results = run_experiment("benchmarks.race", "--libraries", "ebm_jax", "scikit-learn")
    for library in results["libraries"].values():
        (curve,) = library["validation"].values()
        *earlier, last = (score for _, score in curve)
        assert max(earlier, default=-np.inf) < -185 <= min(last, library["test"])


def test_benchmark_detects_peer_with_shorter_run():
    case = rbm.define_training(problems.TINY, "PCD-1", 10, 0.05).build_case()
    shorter = rbm.define_training(problems.TINY, "PCD-1", 10, 0.025).build_case()
    case.implementations["scikit-learn, shorter"] = shorter.implementations["scikit-learn"]
    row = timing.measure_benchmark(timing.Benchmark("", lambda: case), 20, 0, ("scikit-learn",))
    assert report.find_disagreements(row) == ["scikit-learn, shorter"]
