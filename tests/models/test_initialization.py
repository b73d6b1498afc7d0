"""Every `init` accepts a size or a layer in place of data, under `jit` and `vmap`."""

from functools import partial

import jax
import numpy as np
import pytest

import ebm_jax as ebm
from ebm_jax.units import Bernoulli, Categorical, Gaussian, Isotropic, Spin
from tests import cases

INITIALIZERS = {
    "rbm": partial(ebm.rbm.init, num_hidden=3),
    "dbn": partial(ebm.dbn.init, hidden=[3, 3]),
    "dbm": partial(ebm.dbm.init, hidden=[3, 3]),
    "boltzmann": partial(ebm.boltzmann.init, num_hidden=3),
    "sparse boltzmann": partial(ebm.boltzmann.init, num_hidden=1, edges=[(0, 1), (1, 6)]),
    "classifier": partial(ebm.classifier.init, num_hidden=3, labels=["a", "b"]),
    "classifier machine": partial(ebm.classifier.init_machine, num_hidden=3, labels=["a", "b"]),
    "autoencoder": partial(ebm.autoencoder.init, hidden=[3]),
    "autoencoder stack": partial(ebm.autoencoder.init_stack, hidden=[3, 3]),
    "vae": partial(ebm.vae.init, hidden=[3]),
}
parametrize_init = pytest.mark.parametrize("init", INITIALIZERS.values(), ids=INITIALIZERS)


def get_visible_type(init, data, **options):
    model = jax.eval_shape(lambda: init(jax.random.key(0), data, **options))
    return type(model.visible.parts()[0][1])


@parametrize_init
def test_size_gives_default_bernoulli_units_under_jit_and_vmap(key, init):
    models = jax.jit(jax.vmap(lambda key: init(key, 6)))(jax.random.split(key, 2))
    _, units = models.visible.parts()[0]
    assert type(units) is Bernoulli
    np.testing.assert_array_equal(units.bias, np.zeros((2, 6)))
    leaves = jax.device_get(jax.tree.leaves(models))
    assert all(np.isfinite(leaf).all() for leaf in leaves)
    assert any((leaf[0] != leaf[1]).any() for leaf in leaves)


@parametrize_init
def test_unit_type_follows_the_layer_or_the_visible_argument(init):
    assert get_visible_type(init, Gaussian.create(6)) is Gaussian
    assert get_visible_type(init, 6, visible="spin") is Spin


def test_named_gaussian_output_is_isotropic_only_in_an_autoencoder():
    assert get_visible_type(INITIALIZERS["autoencoder"], 6, visible="gaussian") is Isotropic
    assert get_visible_type(INITIALIZERS["vae"], 6, visible="gaussian") is Gaussian


def test_traced_layer_keeps_its_parameters_and_weights_equal_those_from_data(key):
    units = Spin.create(2).shifted(0.5)
    model = jax.jit(INITIALIZERS["rbm"])(key, units)
    cases.assert_trees_equal(model.visible, units)
    cases.assert_trees_close(model.couplings, INITIALIZERS["rbm"](key, [[0, 1]]).couplings)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (0, {}, "number of visible units"),
        (4, {"visible": Categorical.create(2, 3)}, "`visible` has 2 sites"),
        (Spin.create(2), {"visible": "bernoulli"}, "already a layer"),
        (2, {"weights": [1, 2]}, "sample weights"),
    ],
)
def test_conflicting_arguments_are_rejected(key, data, options, message):
    with pytest.raises(ebm.InputError, match=message):
        ebm.rbm.init(key, data, 3, **options)
