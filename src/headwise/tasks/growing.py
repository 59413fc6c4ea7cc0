"""Going on from a finished run in its own folder, when a command gives it a larger budget or more data.

The finished model is first copied to `earlier-N`. A run from that copy then trains in a hidden folder,
and moves up only when it is done. So the folder always holds a finished model, and each step can be redone.
"""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from headwise.files import atomic, remove, rename
from headwise.pretrained.opening import open_model
from headwise.tasks.task import Record, Request
from headwise.training.run_folder import MISALIGNED, NAMED_FILES, RECORD, REJECTED, RunFolder

NEXT = ".next-run"
_BUDGETS, _DATA = ("minutes", "steps"), {"data", "monolingual"}


def further_budget(finished: Record, request: Record, files: list[str], read: int) -> dict[str, Any] | None:
    """What is left to spend, if `request` differs from the run's only by asking for more. Otherwise None.

    More data is the same files with more pairs in them, or those and further files.
    """
    if not _can_go_on(finished):
        return None
    before = finished["request"]
    changed = {key for key in before.keys() | request.keys() if before.get(key) != request.get(key)}
    if changed & _DATA:
        has_all = set(finished["files"][:NAMED_FILES]) <= set(files)
        has_more = read > finished["data"]["read"] or len(files) > len(finished["files"])
        return {} if has_all and has_more and changed <= {*_DATA, *_BUDGETS} else None
    for name in _BUDGETS:
        if changed == {name} and (request.get(name) or 0) > (before.get(name) or float("inf")):
            return {name: request[name] - before[name]}
    return None


def remedy(found: Record | None, request: Request) -> str:
    """What to do about a command that differs from the one that made a folder's record."""
    if request.earlier:
        return "Repeat that run's command to go on with it, or delete that folder to give it up."
    if found and _can_go_on(found):
        return (
            "To train its model further, give a larger budget in the same unit, or the same files and more. "
            "Otherwise choose another --out."
        )
    if found and "result" in found:
        return "Choose another --out."
    return "Repeat that run's command to go on with it, or choose another --out."


def _can_go_on(record: Record) -> bool:
    request = record["request"]
    return "result" in record and request.get("task") == "translation" and request["recipe"] == "fast"


def keep_earlier(folder: RunFolder, finished: Record) -> str:
    """Copy the finished model into a folder within its own, unless that has been done. Gives its name."""
    number = 1
    while (kept := folder.path / f"earlier-{number}").exists():
        if kept.is_dir() and RunFolder(kept).record() == finished:
            return kept.name
        number += 1
    with atomic(kept) as partial:
        partial.mkdir()
        for path in _files(folder.path):
            shutil.copyfile(path, partial / path.name)
    return kept.name


def request_from(kept: Path, finished: Record, request: Request, budget: Mapping[str, Any]) -> Request:
    given = request.settings.training
    return replace(
        request,
        out=kept.with_name(NEXT),
        settings=replace(request.settings, preset=None, training={**given, **budget}),
        base=open_model(kept),
        earlier=finished,
        whole_budget={name: given[name] for name in budget},
    )


def promote(record: Record, folder: RunFolder, request: Record) -> str:
    """Give the folder the model that has been trained, unless it proved worse. Says which."""
    further = folder.path / NEXT
    if record["result"]["comparison"]["kept"] == "base":
        if (further / REJECTED).is_dir():
            rename(further / REJECTED, _free_name(folder.path, REJECTED))
        remove(further)
        return f"It is worse than the model in {folder.path}, which stays as it was."
    for path in _files(further):
        if path.name != RECORD:
            with atomic(folder.path / path.name) as partial:
                shutil.copyfile(path, partial)
    if not (further / MISALIGNED).exists():
        remove(folder.path / MISALIGNED)
    # The record goes last, under the user's own request, and so marks this as done.
    folder.write_record({**record, "request": dict(request)})
    clear_promoted(folder)
    return f"It has taken the place of the model in {folder.path}."


def clear_promoted(folder: RunFolder) -> None:
    """Delete the further run, if its model is the one that the folder now holds."""
    further, own = RunFolder(folder.path / NEXT), folder.record() or {}
    if (further.record() or {}).get("result", False) == own.get("result"):
        remove(further.path)


def _free_name(folder: Path, name: str) -> Path:
    names = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(folder / each for each in names if not (folder / each).exists())


def _files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.is_file() and not path.name.startswith(".")]
