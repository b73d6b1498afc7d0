import json
import shutil
from functools import partial

import jax
import optax
import pytest

import ebm_jax as ebm
from tests import cases

CD = ebm.cd()


class StopAt(ebm.Callback):
    def __init__(self, step):
        self.step = step

    def on_progress(self, run):
        return run.step >= self.step


def drop_seconds(history):
    return [record | {"seconds": None} for record in history]


@pytest.fixture
def fit(key, bits):
    model = ebm.rbm.init(key, bits, 4)
    options = {"num_epochs": 4, "batch_size": 10, "validation": bits[:20]}
    return partial(ebm.fit, key, trainer=CD, model=model, data=bits, **options)


def test_resume_within_an_epoch_matches_uninterrupted_run(fit, tmp_path):
    expected = fit()
    assert fit(callbacks=[ebm.RunFolder(tmp_path), StopAt(32)]).step == 32
    resumed = fit(callbacks=[ebm.RunFolder(tmp_path, resume=True)])
    cases.assert_trees_equal((resumed.state, ebm.load(tmp_path)), (expected.state, expected.model))
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    assert drop_seconds(map(json.loads, lines)) == drop_seconds(expected.history)
    snapshots = sorted(int(path.stem[5:]) for path in (tmp_path / "snapshots").iterdir())
    assert snapshots == [0, 1, 2, 4, 8, 16, 32]


def test_damaged_checkpoint_falls_back_to_the_previous_one(fit, tmp_path):
    expected = fit(callbacks=[ebm.RunFolder(tmp_path, every_seconds=0)])
    older, newest = sorted((tmp_path / "checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-1])
    with pytest.warns(UserWarning, match="checkpoint before"):
        resumed = fit(callbacks=[ebm.RunFolder(tmp_path, resume=True)])
    cases.assert_trees_equal(resumed.state, expected.state)
    cases.assert_trees_equal(ebm.load(tmp_path / f"model-{newest.name}"), expected.model)
    for path in (older, newest):
        path.write_bytes(b"")
    with pytest.warns(UserWarning, match="damaged"), pytest.raises(ebm.InputError, match="damaged"):
        fit(callbacks=[ebm.RunFolder(tmp_path, resume=True)])


def test_rejected_resume_leaves_the_directory_unchanged(fit, key, bits, tmp_path):
    def read_files():
        files = (path for path in tmp_path.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files if path.name != ".lock"}

    fit(callbacks=[ebm.RunFolder(tmp_path / "run", settings={"size": 1})])
    before = read_files()
    make_callback = partial(ebm.RunFolder, tmp_path / "run", resume=True, settings={"size": 1})
    for callback, options, message in [
        (make_callback(resume=False), {}, "already holds a run"),
        (make_callback(settings={"size": 2}), {}, "size is 1, not 2"),
        (make_callback(), {"data": 1 - bits}, "other data"),
        (make_callback(), {"model": ebm.rbm.init(key, bits, 5)}, "another model or trainer"),
        (make_callback(), {"model": ebm.rbm.init(key, bits, 4, hidden="spin")}, "unit types"),
        (make_callback(), {"trainer": ebm.cd(optax.sgd(0.1))}, "another model or trainer"),
        (ebm.RunFolder(tmp_path, resume=True), {}, "holds other files"),
    ]:
        with pytest.raises(ebm.InputError, match=message):
            fit(callbacks=[callback], **options)
    assert read_files() == before


def test_model_without_checkpoints_is_not_overwritten(fit, tmp_path):
    fit(callbacks=[ebm.RunFolder(tmp_path)])
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(ebm.InputError, match="no checkpoints"):
        fit(callbacks=[ebm.RunFolder(tmp_path, resume=True)])


def test_two_runs_cannot_share_a_directory(fit, tmp_path):
    def start_second_run(run):
        with pytest.raises(ebm.InputError, match="another process"):
            fit(callbacks=[ebm.RunFolder(tmp_path, resume=True)])
        return True

    assert fit(callbacks=[ebm.RunFolder(tmp_path), start_second_run]).status == "stopped"


def test_last_valid_checkpoint_survives_divergence(key, rng, tmp_path):
    rows = rng.normal(size=(50, 3))
    trainer = ebm.pcd(optax.sgd(1e6))
    model = ebm.rbm.init(key, rows, 4)
    with pytest.raises(ebm.DivergenceError, match=r"step \d"):
        ebm.fit(key, trainer, model, rows, num_epochs=50, callbacks=[ebm.RunFolder(tmp_path)])
    assert all(jax.numpy.isfinite(leaf).all() for leaf in jax.tree.leaves(ebm.load(tmp_path)))
    assert list((tmp_path / "checkpoints").iterdir())


def test_store_accepts_only_the_stored_model_again(tmp_path):
    model = cases.model_r()[0]
    for _ in range(2):
        ebm.RunFolder(tmp_path, resume=True).store(model)
    with pytest.raises(ebm.InputError, match="another model"):
        ebm.RunFolder(tmp_path, resume=True).store(jax.tree.map(lambda x: x + 1, model))
    cases.assert_trees_equal(ebm.load(tmp_path), model)
