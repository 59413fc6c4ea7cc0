"""The tasks, and where the code of each is. It is imported when a model needs it, to keep the start quick."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from headwise.errors import HeadwiseError, unknown_name

if TYPE_CHECKING:
    from headwise.tasks.task import Task


class TaskEntry(NamedTuple):
    noun: str
    command: str  # the one that runs such a model
    opener: str  # makes what `headwise.load` gives, from a StoredModel and a Runtime
    training: str | None = None  # the subclass of `Task` that trains it, if one does
    stager: str | None = None  # in data.staging: reads, cleans and splits its data, with no need of PyTorch


TASKS = {
    "translation": TaskEntry(
        "a translator",
        "translate",
        "translation.backend:open_translator",
        "translation.task:TranslationTask",
        "pairs:stage_pair_files",
    ),
    "lm": TaskEntry(
        "a language model",
        "generate",
        "lm.language_model:LanguageModel",
        "lm.task:LanguageModelTask",
        "text:stage_text",
    ),
    "masked": TaskEntry(
        "a masked model",
        "predict",
        "encoder.masked.model:MaskedModel",
        "encoder.masked.task:MaskedTask",
        "text:stage_text_columns",
    ),
    "classification": TaskEntry(
        "a classifier",
        "predict",
        "encoder.classification.classifier:Classifier",
        "encoder.classification.task:ClassificationTask",
        "labels:stage_labels",
    ),
    "parsing": TaskEntry(
        "a parser",
        "predict",
        "parsing.parser:Parser",
        "parsing.task:ParsingTask",
        "trees:stage_trees",
    ),
    "speech": TaskEntry("a transcriber", "transcribe", "speech.transcriber:Transcriber"),
}
DEFAULT_TASK, *_OTHERS, _LAST = (task for task, entry in TASKS.items() if entry.training)
TASK_CHOICES = f"{DEFAULT_TASK} (default), {', '.join(_OTHERS)} or {_LAST}."  # for --help


def _entry(task: str) -> TaskEntry:
    if task not in TASKS:
        raise unknown_name("task", task, TASKS)
    return TASKS[task]


def _trained_entry(task: str) -> TaskEntry:
    if (entry := _entry(task)).training is None:
        raise HeadwiseError(
            f"headwise cannot train {entry.noun}. It runs a published one, with `headwise {entry.command}`."
        )
    return entry


def opener_for(task: str) -> Any:
    return resolve_name(f"headwise.tasks.{_entry(task).opener}")


def stager_for(task: str) -> Any:
    return resolve_name(f"headwise.data.staging.{_trained_entry(task).stager}")


def task_class(task: str) -> "type[Task]":
    return resolve_name(f"headwise.tasks.{_trained_entry(task).training}")


def wrong_task(name: str, task: str, wanted: str) -> HeadwiseError:
    """The model `name` is for `task`, and was asked to be `wanted`, such as "a translator"."""
    return HeadwiseError(f"{name} is {TASKS[task].noun}, not {wanted}. Use `headwise {TASKS[task].command}`.")
