"""What a `train` command is refused for before any data is read."""

import dataclasses
import os
from pathlib import Path

from headwise.errors import HeadwiseError
from headwise.pretrained.opening import open_model, open_to_run
from headwise.pretrained.stored import StoredModel
from headwise.tasks.settings import Settings
from headwise.tasks.table import DEFAULT_TASK, TASKS, task_class
from headwise.tasks.task import Request, Task
from headwise.training.config import TrainingConfig


def open_apart(flag: str, model: str | os.PathLike[str] | None, out: Path) -> StoredModel | None:
    """A model that a run reads, and that must not be the one that it writes."""
    if model is None:
        return None
    if Path(model).is_dir() and Path(model).resolve() == out.resolve():
        raise HeadwiseError(f"{flag} and --out are both {out}, which would be lost. Choose another --out.")
    return open_to_run(model) if flag == "--teacher" else open_model(model)


def choose_task(asked: Settings, base: StoredModel | None) -> tuple[type[Task], Settings]:
    wanted = asked.task or (base.task if base else DEFAULT_TASK)
    kind = task_class(wanted)
    if base is not None and base.task not in (wanted, *kind.also_starts_from):
        raise HeadwiseError(
            f"{base.name} is for the task {base.task}, not {wanted}. Leave out --task to train it further as "
            f"{TASKS[base.task].noun}, or run it with `headwise {TASKS[base.task].command}`."
        )
    for name in asked.model | asked.training | asked.search:
        if name in kind.unused_settings():
            raise HeadwiseError(
                f"The setting {name} is not for the task {wanted}. Leave it out, or see --task."
            )
    if kind.has_decoder and asked.shape().get("decoder_layers") == 0:
        raise HeadwiseError("A shape with no decoder is for --task masked or --task classification.")
    if not kind.has_decoder and asked.shape().get("encoder_layers") == 0:
        raise HeadwiseError(f"A shape with no encoder is for --task lm, not {wanted}. Choose another.")
    return kind, dataclasses.replace(asked, task=wanted)


def check_companions(request: Request) -> None:
    """Refuse what has no meaning without another option."""
    base, teacher = request.base, request.teacher
    if request.settings.training.get("lora_rank") and base is None:
        raise HeadwiseError("LoRA adapts a trained model. Name one with --from, or leave out lora_rank.")
    flags: dict[str, object] = {"--teacher": teacher, "--general": request.general}
    flags |= {"--both-directions": request.both_directions, "--monolingual": request.monolingual}
    for flag, value in flags.items():
        if value and request.settings.task != "translation":
            raise HeadwiseError(f"{flag} is for translators. Leave it out.")
    for flag in "--both-directions", "--monolingual":
        if teacher and flags[flag]:
            raise HeadwiseError(f"With --teacher the data is source text alone, so leave out {flag}.")
    if base and request.monolingual:
        raise HeadwiseError(
            "--monolingual is for a new model, which learns to back-translate. Leave out --from."
        )
    for name in "teacher_beam", "teacher_mbr":
        if (
            request.settings.training.get(name) not in (None, getattr(TrainingConfig, name))
            and teacher is None
        ):
            raise HeadwiseError(f"The setting {name} is for --teacher. Name one, or leave it out.")
    if teacher and teacher.task != "translation":
        raise HeadwiseError(f"{teacher.name} is {TASKS[teacher.task].noun}. Give --teacher a translator.")
    if request.general and not (base or teacher):
        raise HeadwiseError(
            "--general compares a model with that of --from or --teacher. "
            "To score a new model alone, use `headwise evaluate`."
        )
