"""`ebm-jax sample`."""

from typing import Any

import jax
import numpy as np

import ebm_jax as ebm
from ebm_jax.cli import common
from ebm_jax.cli.messages import log_message
from ebm_jax.cli.options import Sample
from ebm_jax.errors import InputError, require_count
from ebm_jax.io.tabular import writing

_MAX_STATE_VALUES = 2**32


def run(options: Sample) -> None:
    common.check_output(options.out, (*writing.TABLES, *writing.SEQUENCES, ".png"), options.data)
    require_count("--num", options.num)
    if options.data is None:
        model = common.load_model(options.model)
        rows = None
    else:
        model, table = common.load_model_and_table(options, options.data, "train")
        rows = table.rows
    schema = common.load_schema(options.model, model)
    if common.has_suffix(options.out, *writing.SEQUENCES) and schema.alphabet is None:
        raise InputError("FASTA output requires a model that was trained on an alignment")
    is_constrained = options.template is not None or options.forbid
    allowed = schema.allowed(options.template, options.forbid) if is_constrained else None
    limit = _MAX_STATE_VALUES // sum(np.size(x) for x in jax.tree.leaves(model) if np.ndim(x) == 1)
    if is_image := common.has_suffix(options.out, ".png"):
        units = model.visible
        num_pixels = units.width if units.has_counts else units.num_sites
        ebm.images.picture_shape(num_pixels, options.image_shape)
        limit = min(limit, ebm.images.MAX_PICTURES)
    if options.num > limit:
        raise InputError(f"--num is limited to {limit} for this model and output format")
    log_message(f"Sampling on {common.describe_devices(options.devices)}.")
    ladder: Any = ebm.load_ladder(options.model)
    if ladder is None and options.method == "ptt":
        snapshots = ebm.read_snapshots(options.model)
        ladder = [snapshot for snapshot in snapshots if isinstance(snapshot, ebm.Network)] or None
    methods: list[str] = []
    samples = ebm.sample(
        common.make_key(options.seed),
        model,
        options.num,
        label=options.label,
        allowed=allowed,
        temperature=options.temperature,
        data=rows,
        ladder=ladder,
        num_sweeps=options.sweeps,
        method=options.method,
        max_temperatures=options.max_temperatures,
        devices=options.devices,
        on_done=methods.append,
    )
    if is_image:
        images = writing.as_array(schema, samples, False)
        ebm.images.save(options.out, {"": images}, options.image_shape)
    else:
        ebm.write(options.out, samples, schema)
    print(f"Wrote {options.num} samples to {options.out}, drawn by {methods[0]}.")
