"""A minimal `train` or `sweep` command for each kind of model, and their input files."""

from pathlib import Path

import numpy as np

_SHORT_RUN = "--epochs 3 --batch-size 10 --checkpoint-every 0"
_BINARY_RUN = f"bits.npy --validation 0.2 {_SHORT_RUN}"
_TWO_LAYERS = "--hidden 3 2 --pretrain-epochs 2"
TRAIN_ARGUMENTS = {
    "rbm": f"{_BINARY_RUN} --hidden 3 --method pcd --test bits.npy",
    "ptt": f"{_BINARY_RUN} --hidden 3 --method ptt",
    "bm": f"{_BINARY_RUN} --model bm --method pcd",
    "classifier": f"{_BINARY_RUN} --model classifier --hidden 3 --labels labels.npy",
    "dbn": f"{_BINARY_RUN} --model dbn {_TWO_LAYERS}",
    "dbm": f"{_BINARY_RUN} --model dbm {_TWO_LAYERS} --labels labels.npy",
    "autoencoder": f"{_BINARY_RUN} --model autoencoder {_TWO_LAYERS}",
    "vae": f"{_BINARY_RUN} --model vae --hidden 2",
    "unlearning": f"bits.npy --model hopfield --rule unlearning {_SHORT_RUN}",
    "memory": "bits.npy --model hopfield --rule hebbian",
    "ratings": f"ratings.csv --model ratings --hidden 2 --test ratings.csv {_SHORT_RUN}",
}
# `sweep` does not support the other kinds.
SWEEP_KINDS = ["rbm", "ptt", "bm", "classifier", "dbn", "dbm", "autoencoder", "vae"]


def write_inputs(rng):
    np.save("bits.npy", rng.random((24, 6)) < 0.5)
    np.save("labels.npy", np.arange(24) % 2)
    triples = [f"{i // 4},{i % 5},{1 + i % 3}" for i in rng.permutation(24)]
    Path("ratings.csv").write_text("\n".join(["user,item,rating", *triples]))


def make_command(subcommand, kind):
    options = "--resume" if subcommand == "train" else "--seeds 2 --plot-format svg"
    return f"{subcommand} {TRAIN_ARGUMENTS[kind]} --out out {options}"
