"""From a user's files to a folder that is ready to train: a plan, a vocabulary, tokens and a record."""

import dataclasses
from pathlib import PurePath
from typing import Any

from headwise.addresses import conceal
from headwise.errors import HeadwiseError
from headwise.files import checksum, remove, rename
from headwise.model.folder import CONFIG
from headwise.pretrained.ensembles import public_name
from headwise.pretrained.opening import open_model
from headwise.pretrained.own import write_description
from headwise.schema import build
from headwise.tasks.growing import further_budget, remedy
from headwise.tasks.task import Record, Say, Task, fingerprint
from headwise.training.config import TrainingConfig
from headwise.training.run_folder import NAMED_FILES, RunFolder


def prepare(task: Task, folder: RunFolder, say: Say) -> dict[str, Any]:
    """The run's record, new or found.

    If the command asks more of a finished run, its record has "further": the request, and the budget left.
    """
    staged = task.stage(folder.scratch, say)
    request = task.request.settings.identity() | dict(task.request.whole_budget)
    request |= staged.identity | {"data": staged.report.fingerprint}
    models = {"from": task.request.base, "teacher": task.request.teacher}
    request |= {role: fingerprint(model) for role, model in models.items() if model}
    found, files = folder.record(), _file_names(staged.files)
    if found and (budget := further_budget(found, request, files, staged.report.read)) is not None:
        return found | {"further": {"request": request, "budget": budget}}
    record = folder.earlier_run(request, remedy(found, task.request))
    if record is None:
        record = {
            "request": request,
            **{role: model and public_name(model.name) for role, model in models.items()},
            "files": files,
            "data": dataclasses.asdict(staged.report),
        }
        if task.request.earlier:  # the copy of it may be deleted, and what it began as still has a licence
            record["from"] = task.request.earlier["from"]
        del record["data"]["dropped_places"]  # a model is shared, and these hold its maker's paths
        record |= _begin(task, folder, record, say)
    elif "result" not in record:
        _check_earlier_work(task, folder, record, say)
        record["files"] = files  # version 1.0.0 recorded a URL's signature
    remove(folder.scratch)
    return record


def _file_names(files: list[str]) -> list[str]:
    names = [PurePath(conceal(path)).name for path in files[:NAMED_FILES]]
    return [*names, f"{len(files) - NAMED_FILES:,} more"] if len(files) > NAMED_FILES else names


def _begin(task: Task, folder: RunFolder, record: Record, say: Say) -> dict[str, Any]:
    model, config = task.begin(say)
    tokens, description = folder.scratch / "tokens", folder.scratch / "model"
    model, counts = task.encode(model, config, tokens, say)
    description.mkdir()
    write_description(description, model)
    files = sorted(description.iterdir())
    additions = {
        "tokens": counts,
        "vocabulary_crc32": {path.name: checksum(path) for path in files if path.name != CONFIG},
        "training": dataclasses.asdict(config),
    }
    for name in (folder.record() or {}).get("vocabulary_crc32", ()):  # of a run that came to nothing
        (folder.path / PurePath(name).name).unlink(missing_ok=True)
    # The record goes first, since it is what marks the other files as this run's.
    folder.write_record({**record, **additions})
    folder.checkpoints.clear()
    remove(folder.tokens)
    for path in [*files, tokens]:
        rename(path, folder.path / path.name)
    return additions


def _check_earlier_work(task: Task, folder: RunFolder, record: Record, say: Say) -> None:
    for name, crc in record["vocabulary_crc32"].items():
        if not (folder.path / name).is_file() or checksum(folder.path / name) != crc:
            raise HeadwiseError(
                f"{folder.path / name} is not the vocabulary that this run began with. "
                "Restore it from a copy."
            )
    model, config = open_model(folder.path, unfinished=True), build(TrainingConfig, record["training"])
    try:
        task.objective(model, config, folder.tokens)
    except HeadwiseError:
        say(f"{folder.tokens} is damaged or missing, so the corpus is being encoded again.")
        remove(folder.tokens)
        task.encode(model, config, folder.tokens, say)
