import re
import sys
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import ebm_jax as ebm
from ebm_jax.base import KernelInfo, KernelState
from ebm_jax.network.couplings import Coupling
from ebm_jax.report.html import context
from ebm_jax.units import Bernoulli, Categorical, Units

SAMPLE_SECTIONS = ["Samples", "Statistics", "Mixing", "Nearest neighbours"]


@pytest.fixture
def render_page(key, tmp_path):
    def render(model, data=None, schema=None, **options):
        directory = tempfile.mkdtemp(dir=tmp_path)
        ebm.RunFolder(directory, schema=schema).store(model)
        return ebm.write_report(key, directory, data, num_samples=32, **options).read_text()

    return render


def get_section_titles(page):
    return re.findall("<h2>(.*?)</h2>", page)[:-1]  # the last is "Settings"


def test_missing_jinja2_error_names_the_report_extra(key, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(ebm.EbmError, match=r'pip install "\.\[report\]"'):
        ebm.write_report(key, tmp_path)


def test_plain_pytree_gets_only_the_training_section(render_page, bits):
    assert get_section_titles(render_page({"bias": np.zeros(12)}, bits)) == ["Training"]


def test_recommender_page_ranks_sites_by_their_effect_on_ratings(key, render_page):
    model = ebm.ratings.init(key, ebm.ratings.Ratings(list("abc"), [7, 7, 7], [1, 5, 1]), 1)
    weights = np.array([[0, 0, -1, 1, 1, -1]]).T  # b's higher level is favoured, and c's lower
    page = render_page(model.replace(network=ebm.rbm.create(*model.network.layers, weights)))
    assert "<td>b, a, c</td><td>c, a, b</td>" in page
    assert "No training data" not in page


@pytest.mark.slow
def test_failed_sampler_check_falls_back_to_gibbs_with_a_warning(
    key, bits, render_page, monkeypatch
):
    def sample(*arguments, num_sweeps=None, **options):
        if num_sweeps is None:
            raise ebm.SamplingError("First sentence. Second sentence")
        return ebm.sample(*arguments, num_sweeps=num_sweeps, **options)

    monkeypatch.setattr(context, "sample", sample)
    page = render_page(ebm.rbm.init(key, bits, 3))
    assert "2000 Gibbs sweeps" in page
    assert re.search('class="warning">.*First sentence. Second sentence', page)


@pytest.mark.slow
def test_alignment_page_shows_logos_couplings_and_sequences(key, rng, render_page, tmp_path):
    sequences = map("".join, rng.choice(list("ACGU"), (40, 3)))
    (tmp_path / "a.fa").write_text("".join(f">{i}\n{x}\n" for i, x in enumerate(sequences)))
    table = ebm.read(tmp_path / "a.fa")
    page = render_page(ebm.rbm.init(key, table.rows, 2), table.rows, table.schema)
    assert get_section_titles(page) == ["Training", "Scores", "Features", *SAMPLE_SECTIONS]
    for text in ("Unit 2, by weight norm", "average product correction", "<pre>"):
        assert text in page


class PairwiseModel(struct.PyTreeNode):
    visible: Units
    weights: jax.Array

    def compute_free_energy(self, state):
        (x,) = state
        return self.visible.energy(x).sum(-1) - (x @ self.weights * x).sum(-1)


class UniformMetropolis:
    def init(self, key, model, position):
        return KernelState(position)

    def step(self, key, model, state, num_steps):
        def update(index, x):
            proposal_key, accept_key = jax.random.split(jax.random.fold_in(key, index))
            proposal = jax.random.bernoulli(proposal_key, 0.5, x.shape).astype(x.dtype)
            log_ratio = model.compute_free_energy((x,)) - model.compute_free_energy((proposal,))
            is_accepted = jnp.log(jax.random.uniform(accept_key, log_ratio.shape)) < log_ratio
            return jnp.where(is_accepted[..., None], proposal, x)

        x = jax.lax.fori_loop(0, num_steps, update, state.position[0])
        return KernelState((x,)), KernelInfo()


@pytest.mark.slow
def test_user_energy_model_is_scored_and_sampled_only_with_a_kernel(rng, bits, render_page):
    model = PairwiseModel(Bernoulli.create(4), jnp.asarray(0.1 * rng.normal(size=(4, 4))))
    page = render_page(model, bits[:, :4], unit_types=[PairwiseModel])
    assert get_section_titles(page) == ["Training", "Features"]
    assert "No kernel was given" in page
    page = render_page(model, bits[:, :4], unit_types=[PairwiseModel], kernel=UniformMetropolis())
    sample_sections = [title for title in SAMPLE_SECTIONS if title != "Mixing"]
    assert get_section_titles(page) == ["Training", "Scores", "Features", *sample_sections]


class LowRank(Coupling):
    @property
    def shape(self):
        return tuple(map(len, self.weights))

    def compute_field(self, x, target):
        source, destination = self.weights if target == self.ends[1] else self.weights[::-1]
        return x @ source @ destination.T


@pytest.mark.slow
def test_user_coupling_gets_every_section_and_its_dense_strengths(rng, render_page):
    layers = Categorical.create(3, 3), Bernoulli.create(2)
    left, right = (jnp.asarray(rng.normal(size=(layer.width, 1))) for layer in layers)
    model = ebm.network.connect(layers, [LowRank((left, right))])
    rows = np.eye(3)[rng.integers(3, size=(40, 3))].reshape(40, -1)
    page = render_page(model, rows, unit_types=[LowRank])
    assert get_section_titles(page) == ["Training", "Scores", "Features", *SAMPLE_SECTIONS]
    expected = ebm.sequences.coupling_strengths(ebm.rbm.create(*layers, left @ right.T), rows)
    np.testing.assert_allclose(ebm.sequences.coupling_strengths(model, rows), expected, atol=1e-5)
