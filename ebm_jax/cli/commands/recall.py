"""`ebm-jax recall`."""

from typing import Any

import jax

import ebm_jax as ebm
from ebm_jax.cli import common
from ebm_jax.cli.options import Recall
from ebm_jax.data import map_rows
from ebm_jax.errors import InputError, require_count
from ebm_jax.io.tabular import writing
from ebm_jax.models.hopfield import Memory
from ebm_jax.recipes.sources import load_patterns


def run(options: Recall) -> None:
    common.check_output(options.out, (*writing.TABLES, ".png"), options.cues)
    require_count("--sweeps", options.sweeps)
    if not isinstance(common.load_model(options.model), Memory):
        raise InputError("recall requires a model from train --model hopfield")
    model, table = common.load_model_and_table(options, options.cues)
    cues = load_patterns(table.rows, options.threshold)
    is_image = common.has_suffix(options.out, ".png")
    if is_image:
        ebm.images.picture_shape(cues.shape[1], options.image_shape)
        if len(cues) > ebm.images.MAX_PICTURES:
            raise InputError(f"a .png is limited to {ebm.images.MAX_PICTURES} cues")
    arguments: dict[str, Any] = {"synchronous": options.synchronous, "num_sweeps": options.sweeps}
    match options.temperature:
        case (temperature,):
            arguments["temperature"] = temperature
        case (initial, final):
            arguments["temperature"] = ebm.hopfield.cooling(initial, final, options.sweeps)
        case _:
            raise InputError("--temperature takes one value, or an initial and a final value")
    keys = (jax.random.fold_in(common.make_key(options.seed), i) for i in range(len(cues)))
    states, info = map_rows(lambda x: ebm.hopfield.recall(next(keys), model, x, **arguments), cues)
    if is_image:
        ebm.images.save(options.out, {"cues": cues, "recalled": states}, options.image_shape)
    else:
        ebm.write(options.out, states, table.schema)
    print(
        f"Wrote {len(states)} states to {options.out}: {info.converged.sum()} are fixed points, "
        f"and {(info.cycle_length > 0).sum()} are in a cycle of length 2."
    )
