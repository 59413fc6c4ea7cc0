"""Going on from a finished run in its own folder, when a command gives it a larger budget or more data.

The finished model is first copied to `earlier-N`. A run from that copy then trains in `next`, and moves up
only when it is done. So the folder always holds a finished model, and every step can be repeated.
"""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from headwise.files import atomic, remove
from headwise.pretrained.opening import open_model
from headwise.tasks.task import Record, Request
from headwise.training.run_folder import RECORD, RunFolder

NEXT = "next"
_BUDGETS, _DATA = ("minutes", "steps"), {"data", "monolingual"}


def further_budget(finished: Record, request: Mapping[str, Any], pairs: int) -> dict[str, Any] | None:
    """What is left to spend, if `request` differs from the run's only by asking for more. Otherwise None."""
    before = finished["request"]
    if "result" not in finished or (before.get("task", "translation"), before["recipe"]) != (
        "translation",
        "fast",
    ):
        return None
    changed = {key for key in before.keys() | request.keys() if before.get(key) != request.get(key)}
    if changed & _DATA:
        has_more = "data" not in changed or pairs > finished["data"]["train"]
        has_more &= "monolingual" in request or "monolingual" not in before
        return {} if has_more and changed <= {*_DATA, *_BUDGETS} else None
    for name in _BUDGETS:
        if changed == {name} and (request.get(name) or 0) > (before.get(name) or float("inf")):
            return {name: request[name] - before[name]}
    return None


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
    settings = replace(request.settings, preset=None, training={**request.settings.training, **budget})
    return replace(
        request, out=kept.with_name(NEXT), settings=settings, base=open_model(kept), earlier=finished
    )


def promote(further: RunFolder, record: Record, folder: RunFolder, request: Mapping[str, Any]) -> None:
    """The record goes last, under the user's own request, and so marks this as done."""
    for path in _files(further.path):
        if path.name != RECORD:
            with atomic(folder.path / path.name) as partial:
                shutil.copyfile(path, partial)
    folder.write_record({**record, "request": dict(request)})
    clear_promoted(folder)


def clear_promoted(folder: RunFolder) -> None:
    """Delete `next`, if its model is the one that the folder now holds."""
    further, own = folder.path / NEXT, folder.record() or {}
    if (
        own.get("from")
        and further.is_dir()
        and (RunFolder(further).record() or {}).get("result") == own["result"]
    ):
        remove(further)


def _files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.is_file() and not path.name.startswith(".")]
