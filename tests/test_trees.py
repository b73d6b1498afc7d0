import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ebm_jax as ebm
from ebm_jax.units import Bernoulli, Gaussian, Groups

ROWS = np.eye(12)
LABELS = np.arange(12) % 2
RATINGS = ebm.ratings.Ratings(*np.divmod(np.arange(200), 10), 1.0 + np.arange(200) % 5)
MODELS = {
    "rbm": lambda key: ebm.rbm.init(key, ROWS, 5, visible="gaussian"),
    "machine": lambda key: ebm.boltzmann.from_ising(np.zeros(12), {(0, 1): 1.0}),
    "dbm": lambda key: ebm.dbm.init(key, ROWS, [5, 4]),
    "dbn": lambda key: ebm.dbn.init(key, ROWS, [5, 4, 3], labels=LABELS),
    "unrolled": lambda key: ebm.feedforward.unroll(ebm.dbm.init(key, ROWS, [5, 4]), labels=LABELS),
    "autoencoder": lambda key: ebm.autoencoder.init(key, ROWS, [5, 4]),
    "vae": lambda key: ebm.vae.init(key, ROWS, [5, 4]),
    "hopfield": lambda key: ebm.hopfield.store(ROWS[:1]),
    "modern": lambda key: ebm.hopfield.store(2 * ROWS - 1, "modern", beta=5.0),
    "ratings": lambda key: ebm.ratings.init(key, RATINGS),
}


@pytest.mark.parametrize("name", MODELS)
def test_model_repr_is_short_and_accepts_any_leaves(key, name):
    model = MODELS[name](key)
    assert repr(model).startswith(f"{type(model).__name__}(")
    assert "float32[" in repr(model)
    assert "Array" not in repr(model)
    assert len(repr(model)) < 280
    # JAX prints such trees in its error messages.
    jax.eval_shape(lambda traced: print(traced), model)
    print(jax.tree.map(lambda _: None, model), jax.eval_shape(lambda: model))


def test_repr_shows_array_shapes_and_scalar_values():
    class Custom(ebm.units.LinearUnits):
        slope: ebm.units.Frozen
        unused: None = None

    units = Custom(jnp.zeros(3), ebm.units.Frozen(jnp.float32(0.5)))
    assert repr(units) == "Custom(bias=float32[3], slope=0.5)"
    assert repr(Groups.create(*[Bernoulli.create(2)] * 50)).endswith("[2]), … 50 in all))")


def test_redefined_class_has_a_different_tree_structure():
    def define_structure():
        class Custom(ebm.units.LinearUnits):
            pass

        return jax.tree.structure(Custom(jnp.zeros(3)))

    assert define_structure() != define_structure()


def test_map_learned_skips_frozen_arrays():
    units = Gaussian.create(3)
    incremented = ebm.map_learned(lambda x: x + 1, units)
    assert (incremented.bias == units.bias + 1).all()
    assert (incremented.scale.value == units.scale.value).all()


def test_trainer_and_state_reprs_are_short(key):
    model = MODELS["rbm"](key)
    trainer = ebm.pcd()
    assert repr(trainer) == "Trainer(init, step)"
    assert repr(jax.jit(trainer.init)(key, model, ROWS)) == f"TrainState(step=0, model={model})"
