"""`headwise attention convert`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.tasks.converting.task import Conversion, ConversionTask
from headwise.tasks.settings import gather
from headwise.tasks.table import TASKS
from headwise.tasks.task import Record, Request
from headwise.tasks.training import run_task
from headwise.tasks.vetting import open_apart


def convert(
    model: str,
    data: list[str],
    out: Path,
    conversion: Conversion,
    *,
    valid: list[str],
    tests: list[str],
    settings: Mapping[str, Any],
    encoding: str,
    runtime: Runtime,
) -> Record | None:
    """Convert `model` into the folder `out`, or resume the same run there. The leader gets its record."""
    asked = gather(None, settings)
    if asked.task or asked.preset or asked.recipe != "fast" or asked.search:
        raise HeadwiseError("A conversion has no task, preset, recipe or search settings. Leave them out.")
    base = open_apart("MODEL", model, out)
    assert base is not None
    if base.task != "lm":
        raise HeadwiseError(
            f"{base.name} is {TASKS[base.task].noun}. Only a language model can be converted."
        )
    if base.config.is_parallel:
        raise HeadwiseError(f"{base.name} fills in masks. Convert a model that predicts the next token.")

    def make_task(ranks: int) -> ConversionTask:
        request = Request(
            data=data,
            valid=valid,
            general=tests,
            out=out,
            encoding=encoding,
            source_lang=None,
            target_lang=None,
            settings=replace(asked, task="lm"),
            base=base,
            teacher=None,
            runtime=runtime,
            ranks=ranks,
        )
        return ConversionTask(request, conversion)

    return run_task(make_task, runtime, quiet=False)
