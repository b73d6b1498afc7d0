"""The initial run: new or resumed, and identical on every process."""

from collections.abc import Sequence

from jax.experimental import multihost_utils

from ebm_jax.errors import EbmError, InputError
from ebm_jax.fitting.context import FitContext
from ebm_jax.fitting.run import Callback, Run
from ebm_jax.trees import get_layout


def load_initial_run(context: FitContext, callbacks: Sequence[Callback], resume: Run | None) -> Run:
    """With several processes, the leader's run is broadcast, so only it needs the directory."""
    device_mesh = context.device_mesh
    # Initializing a stage is a collective operation, so all processes do it in advance.
    num_templates = len(context.stages) if device_mesh.spans_processes else 1
    templates = list(map(context.make_initial_run, range(num_templates)))

    def get_template(stage: int) -> Run:
        return templates[stage] if stage < len(templates) else context.make_initial_run(stage)

    try:
        restored = [callback.restore(get_template) for callback in callbacks]
        run = templates[0]
        if previous := next(filter(None, [resume, *restored]), None):
            run = context.resume_run(previous)
            if get_layout(run.state) != get_layout(get_template(run.stage).state):
                raise InputError("cannot resume with another model or trainer")
    except (EbmError, OSError) as error:
        device_mesh.all_gather(str(error))
        raise
    if not device_mesh.spans_processes:
        return run
    header, *others = device_mesh.all_gather(run.header())
    if failures := [x for x in (header, *others) if isinstance(x, str)]:
        raise InputError(f"another process could not start: {failures[0]}")
    if not device_mesh.is_leader:
        run = get_template(header["stage"]).with_header(header)
    return run.with_arrays(multihost_utils.broadcast_one_to_all(run.arrays()))
