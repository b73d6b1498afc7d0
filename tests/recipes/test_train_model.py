import json
from pathlib import Path

import jax
import numpy as np
import pytest

import ebm_jax as ebm
from ebm_jax.cli.main import main
from tests import cases

pytestmark = pytest.mark.usefixtures("_change_directory")

OPTIONS = {"hidden": 3, "method": "pcd", "epochs": 6}


def test_the_command_resumes_a_run_from_python(bits, seed):
    key = jax.random.key(seed)
    stopped = ebm.train_model(key, bits, out="run", callbacks=[lambda run: True], **OPTIONS)
    assert not stopped.is_done
    np.save("bits.npy", bits)
    assert main(f"train bits.npy --out run --resume --method pcd --seed {seed}".split()) == 0
    cases.assert_trees_equal(ebm.load("run"), ebm.train_model(key, bits, **OPTIONS).model)


@pytest.mark.slow
def test_arrays_and_files_give_the_same_run(key, bits, rng):
    arrays = {"weights": rng.random(117), "validation": bits[117:], "test": bits[:13]}
    for name, array in (arrays | {"data": bits[:117]}).items():
        np.save(name, array)
    paths = {name: Path(f"{name}.npy") for name in arrays}
    ebm.train_model(key, bits[:117], out="arrays", **arrays, **OPTIONS)
    ebm.train_model(key, Path("data.npy"), out="files", **paths, **OPTIONS)
    cases.assert_trees_equal(ebm.load("arrays"), ebm.load("files"))
    scores = [json.loads(Path(name, "test.json").read_text()) for name in ("arrays", "files")]
    assert scores[0] == scores[1]
    assert ebm.train_model(key, bits[:117], out="arrays", resume=True, **arrays, **OPTIONS).is_done


@pytest.mark.slow
def test_a_table_supplies_its_labels(key, people):
    columns = {"label_column": "town", "ignore": ["id", "remark"], "types": {"mood": "gaussian"}}
    from_frame = ebm.train_model(key, people, "classifier", **columns, **OPTIONS)
    from_table = ebm.train_model(key, ebm.read(people, **columns), "classifier", **OPTIONS)
    assert from_table.model.classes == ("Lima", "Oslo", "Pune")
    cases.assert_trees_equal(from_frame.model, from_table.model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "hopfield"}, "call ebm.hopfield.store"),
        ({"model": "ratings"}, "call ebm.ratings.fit"),
        ({"model": "gan"}, "model= must be one of"),
        ({"num_epochs": 3}, "num_epochs"),
        ({"learning_rate": -1}, "learning_rate= must be"),
        ({"method": "cd", "chains": 5}, "chains= requires method='pcd'"),
        ({"labels": np.arange(130)}, "labels= requires model='classifier'"),
        ({"patience": None}, "patience= cannot be None"),
        ({"resume": True}, "out="),
        ({"test": np.eye(12)}, "out="),
    ],
)
def test_errors_name_python_options(key, bits, options, message):
    with pytest.raises(ebm.InputError, match=message) as error:
        ebm.train_model(key, bits, **options)
    assert "--" not in str(error.value)


def test_a_table_rejects_column_options_and_mismatched_validation_data(key, bits):
    with pytest.raises(ebm.InputError, match="already been read"):
        ebm.train_model(key, ebm.read(bits), visible="gaussian")
    with pytest.raises(ebm.InputError, match="columns differ"):
        ebm.train_model(key, bits, validation=ebm.read(bits[:, 1:]))
