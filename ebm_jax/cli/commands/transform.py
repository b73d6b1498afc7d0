"""`ebm-jax transform`."""

from itertools import chain

import ebm_jax as ebm
from ebm_jax.cli import common
from ebm_jax.cli.options import Transform
from ebm_jax.io.tabular import results, writing


def run(options: Transform) -> None:
    common.check_output(options.out, writing.TABLES, options.data)
    model, table = common.load_model_and_table(options, options.data)
    chunks = ebm.transform_chunks(model, table.rows, layer=options.layer)
    first = next(chunks)
    names = [f"h{index + 1}" for index in range(first.shape[1])]
    results.write_results(options.out, table, names, chain([first], chunks))
    print(f"Wrote {len(table)} rows of {len(names)} hidden means to {options.out}.")
