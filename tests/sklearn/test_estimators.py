import inspect
import logging
import pickle

import jax
import numpy as np
import optax
import pytest
from sklearn import neural_network
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

from ebm_jax import InputError, cd
from ebm_jax import sklearn as estimators
from tests import cases


@pytest.mark.slow
def test_bernoulli_rbm_matches_the_interface_and_score_of_scikit_learn(bits, seed):
    classes = estimators.BernoulliRBM, neural_network.BernoulliRBM
    defaults = [
        {k: x.default for k, x in inspect.signature(estimator_class).parameters.items()}
        for estimator_class in classes
    ]
    assert defaults[0] == defaults[1]
    actual, expected = (
        estimator_class(16, n_iter=60, random_state=seed).fit(bits) for estimator_class in classes
    )
    for name, value in vars(expected).items():
        assert np.shape(getattr(actual, name)) == np.shape(value)
    score = actual.score_samples(bits).mean()
    copy = pickle.loads(pickle.dumps(actual))
    np.testing.assert_array_equal(copy.transform(bits), actual.transform(bits))
    vars(copy).update(vars(expected))
    np.testing.assert_allclose(copy.transform(bits), expected.transform(bits), atol=1e-12)
    assert score == pytest.approx(copy.score_samples(bits).mean(), abs=0.7)


@pytest.mark.slow
def test_bernoulli_rbm_score_is_exact_and_values_above_one_are_rejected():
    reference = cases.model_r()[1]
    model = estimators.BernoulliRBM(2, n_iter=0).fit(np.eye(3))
    model.components_ = reference.weights.T
    model.intercept_visible_ = [0.1, -0.2, 0.3]
    model.intercept_hidden_ = [-0.5, 0.25]
    assert model.score_samples([[1, 0, 1]]) == pytest.approx([-3.159705])
    for call in (model.fit, model.transform, model.score_samples, model.gibbs, model.partial_fit):
        with pytest.raises(InputError, match="from 0 to 255"):
            call(np.array([[0, 255, 0], [128, 0, 0]]))


def test_partial_fit_is_one_unshuffled_epoch(bits, seed):
    fitted = estimators.BernoulliRBM(4, n_iter=1, random_state=seed).fit(bits[:100])
    partially_fitted = estimators.BernoulliRBM(4, random_state=seed).partial_fit(bits[:100])
    np.testing.assert_array_equal(fitted.components_, partially_fitted.components_)


@pytest.mark.slow
def test_samples_differ_between_calls_and_are_reproducible(bits, seed):
    def draw_samples():
        bernoulli, rbm = (
            estimator_class(4, n_iter=1, random_state=seed).fit(bits)
            for estimator_class in (estimators.BernoulliRBM, estimators.RBM)
        )
        return np.array([[bernoulli.gibbs(bits), rbm.sample(130)] for _ in range(2)])

    first = draw_samples()
    assert (first[0] != first[1]).any((1, 2)).all()
    np.testing.assert_array_equal(first, draw_samples())


@pytest.mark.parametrize(
    "estimator",
    [
        estimators.BernoulliRBM(4),
        estimators.RBM(4),
        estimators.RBMImputer(4),
        estimators.DeepAutoencoder((4, 2)),
        estimators.RBMClassifier(4),
        estimators.DBNClassifier(4),
        estimators.DBNRegressor(4),
    ],
    ids=lambda x: type(x).__name__,
)
@pytest.mark.slow
def test_grid_search_does_not_recompile(estimator, bits, kinds, caplog):
    rows = bits.copy()
    if isinstance(estimator, estimators.RBMImputer):
        rows[::2, 0] = np.nan
    pipeline = make_pipeline(
        estimator.set_params(n_iter=3), *[LogisticRegression()] * hasattr(estimator, "transform")
    )
    name = f"{pipeline.steps[0][0]}__learning_rate"

    def run_search(rates):
        return GridSearchCV(
            pipeline, {name: rates}, cv=KFold(2), refit=False, error_score="raise"
        ).fit(rows, kinds)

    run_search([0.01])
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        run_search([0.02, 0.05])
        jax.jit(lambda x: x + 1)(0)
    assert caplog.text.count("Compiling") == 1


@pytest.mark.slow
@pytest.mark.optimized
def test_estimators_learn_separated_clusters_and_offset_targets(rng, kinds, seed):
    rows = 100 * rng.normal(size=(3, 5))[kinds] + rng.normal(size=(130, 5))
    targets = 1e4 + kinds**2
    names = np.array(["a", "b", "c"])[kinds]
    for estimator, y in [
        (estimators.DBNRegressor(random_state=seed), targets),
        (estimators.DBNClassifier(random_state=seed), names),
        (estimators.RBMClassifier(random_state=seed), names),
    ]:
        assert estimator.fit(rows[:100], y[:100]).score(rows[100:], y[100:]) > 0.9
    autoencoder = estimators.DeepAutoencoder((16, 2), random_state=seed).fit(rows)
    assert (
        np.square(autoencoder.inverse_transform(autoencoder.transform(rows)) - rows).mean()
        < 0.01 * rows.var(0).mean()
    )


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.slow
def test_data_frames_preserve_string_categories(people, seed):
    model = estimators.RBM(6, trainer="pcd", n_iter=1500, random_state=seed).fit(people)
    assert (model.inverse_transform(model.transform(people))[:, 0] == people.town).all()
    assert set(model.sample(200)[:, 1]) == {"female", "male"}
    np.testing.assert_allclose(
        model.score_samples(people)[:3], model.score_samples(people[:3]), 1e-5
    )

    incomplete = people.astype({"mood": float})
    incomplete.loc[:9, "town"] = None
    incomplete.loc[10:19, "mood"] = None
    imputer = estimators.RBMImputer(6, n_iter=1500, strategy="most_probable", random_state=seed)
    assert (imputer.set_output(transform="pandas").fit_transform(incomplete) == people).all(
        axis=None
    )
    means = imputer.set_params(strategy="mean").transform(incomplete).mood
    assert 0 < (means - people.mood).abs().max() < 0.7


@pytest.mark.slow
def test_gibbs_uses_attributes_modified_in_place(bits):
    model = estimators.BernoulliRBM(2, n_iter=0).fit(bits)
    model.gibbs(bits)
    model.intercept_visible_[:] = 99
    assert model.gibbs(bits).all()
    with pytest.raises(ValueError, match="must have shape"):
        model.gibbs(bits[:, 1:])
    model.components_[0, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.gibbs(bits)


def test_errors_name_the_estimator_parameter(bits):
    with pytest.raises(InputError, match="alpha= must be"):
        estimators.RBM(alpha=-1).fit(bits)


@pytest.mark.slow
def test_custom_trainer_and_disabled_validation(bits):
    trainer = cd(optax.sgd(0.0), centered=False)
    models = [
        estimators.RBM(4, trainer=trainer, n_iter=epochs, validation_fraction=0, random_state=0)
        for epochs in (1, 2)
    ]
    np.testing.assert_array_equal(*(model.fit(bits).components_ for model in models))
    assert not any(name.startswith("validation") for name in models[0].history_[-1])


@pytest.mark.slow
def test_zero_pretraining_epochs_skip_the_rbm_stages(bits, kinds):
    history = estimators.DBNClassifier((4, 3), pretrain_iter=0, n_iter=2).fit(bits, kinds).history_
    assert ["label_loss" in record for record in history] == [True, True]
