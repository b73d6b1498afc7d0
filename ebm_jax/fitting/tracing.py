"""Trainers whose settings are arguments of the compiled program, so new values do not recompile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.tree_util import Partial

from ebm_jax.fitting.stages import Stage, as_stages
from ebm_jax.training.state import Trainer

type StageBuilder = Callable[[Any], Trainer | Sequence[Stage]]


@dataclass(frozen=True)
class _TrainerMethod:
    """`init` or `step` of one stage. Equal instances share an entry in the `jit` cache."""

    build: StageBuilder
    stage_index: int
    name: str

    def __call__(self, settings: Any, *arguments: Any) -> Any:
        with jax.ensure_compile_time_eval():  # `build` may compute with concrete data
            stages = as_stages(self.build(settings))
        return getattr(stages[self.stage_index].trainer, self.name)(*arguments)


def trace_settings(build: StageBuilder, settings: Any, stages: Sequence[Stage]) -> list[Stage]:
    """Replace each stage's trainer by one that takes `settings` as traced values.

    Args:
        build: Maps `settings` to a trainer or stages. Calls share their compiled programs if their
            `build` objects compare equal.
        settings: A pytree of arrays.
        stages: The result of `build` for the concrete values, which has validated them.
    """

    def trace_stage(index: int, stage: Stage) -> Stage:
        methods = (Partial(_TrainerMethod(build, index, x), settings) for x in Trainer._fields)
        return stage._replace(trainer=Trainer(*methods).with_loss(stage.trainer.loss))

    return [trace_stage(index, stage) for index, stage in enumerate(stages)]
