"""`ebm-jax reconstruct`."""

from functools import partial

import ebm_jax as ebm
from ebm_jax.cli import common
from ebm_jax.cli.options import Reconstruct
from ebm_jax.data import take_rows
from ebm_jax.io.tabular import results, writing

_MAX_IMAGES = 64


def run(options: Reconstruct) -> None:
    common.check_output(options.out, (*writing.TABLES, ".png"), options.data)
    model, table = common.load_model_and_table(options, options.data)
    schema = table.schema
    num_rows = len(table)
    as_array = partial(writing.as_array, schema, legal=False)
    if common.has_suffix(options.out, ".png"):
        num_rows = min(num_rows, _MAX_IMAGES)
        rows = take_rows(table.rows, slice(num_rows))
        panels = {"Data": as_array(rows), "Reconstructions": as_array(ebm.reconstruct(model, rows))}
        ebm.images.save(options.out, panels, options.image_shape)
    else:
        is_array = common.has_suffix(options.out, ".npy")
        decode = as_array if is_array else partial(schema.values, legal=False)
        chunks = map(decode, ebm.reconstruct_chunks(model, table.rows))
        string_columns = [column.name for column in schema.columns if column.has_words]
        results.write_results(options.out, table, schema.names, chunks, string_columns)
    print(f"Wrote {num_rows} reconstructions to {options.out}.")
