"""`ebm-jax train`."""

from dataclasses import replace
from typing import Any

import jax

import ebm_jax as ebm
from ebm_jax.cli import common, exits
from ebm_jax.cli.callbacks import RunSummaryCallback, StopCallback
from ebm_jax.cli.commands import evaluate, memorize, recommend
from ebm_jax.cli.options import Train
from ebm_jax.errors import InputError
from ebm_jax.io.checkpoints.model_file import MODEL_NAME
from ebm_jax.recipes.checks import check_options
from ebm_jax.recipes.train import prepare_training
from ebm_jax.runtime.devices import DeviceMesh


def _initialize_distributed(options: Train) -> Train:
    """Connect to the other processes of the job. By default the run then uses every device."""
    is_manual = options.distributed and options.coordinator and options.process
    if (options.coordinator, options.process) != (None, None) and not is_manual:
        raise InputError("--coordinator and --process require each other and --distributed")
    if not options.distributed:
        return options
    jax.config.update("jax_enable_preemption_service", False)  # it would intercept SIGTERM
    arguments: dict[str, Any] = {"coordinator_bind_address": options.coordinator}
    if options.process:
        index, count = common.parse_partition("--process", options.process)
        arguments.update(
            process_id=index, num_processes=count, cluster_detection_method="deactivate"
        )
    try:
        jax.distributed.initialize(options.coordinator, **arguments)
    except ValueError as error:
        message = f"no cluster was detected; pass --coordinator and --process ({error})"
        raise InputError(message) from error
    options = replace(options, devices=options.devices or "all")
    if jax.process_count() > 1 and not DeviceMesh.create(options.devices).spans_processes:
        raise InputError("--devices must include a device of every process")
    return options


def _format_outcome(run: ebm.Run) -> str:
    status = "Finished" if run.status == "finished" else "Validation stopped improving"
    stage = f" of {run.stage_name}" * (len(run.plan.stages) > 1)
    text = f"{status} after {run.history[-1]['epoch']} epochs{stage}, in {run.seconds:.1f} s."
    if run.best_record is not None:
        epoch = run.history[run.best_record]["epoch"]
        text += f" Kept the model of epoch {epoch}, with validation score {run.best_score:.4g}."
    return text


def run(options: Train, stop: exits.StopRequest) -> int:
    if options.model == "hopfield":
        return memorize.store_patterns(options, stop)
    if options.model == "ratings":
        return recommend.train_recommender(options, stop)
    check_options(options)  # before waiting for other processes
    options = _initialize_distributed(options)
    is_leader = DeviceMesh.create(options.devices).is_leader
    key = common.make_key(options.seed)
    job = prepare_training(key, options.data, options, options.out, seed=options.seed)
    assert job.directory is not None
    summary = RunSummaryCallback(job, options.out)
    result = job.fit([summary, StopCallback(stop), job.directory, ebm.ProgressBar()])
    if not result.is_done:
        return stop.report_stop(result.step)
    if options.distributed:
        jax.distributed.shutdown()  # a barrier, so it must precede the leader's evaluation
    if is_leader:
        print(f"{_format_outcome(result)}\nModel: {options.out / MODEL_NAME}")
    if is_leader and job.data.test is not None:
        stop.exit_on_signal()
        scores = job.score_test_data(result, on_round=common.log_annealing_round)
        print(f"On the test rows:\n{evaluate.format_scores(scores)}")
    return 0
