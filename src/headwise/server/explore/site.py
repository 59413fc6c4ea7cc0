"""The explorer's files, each made when it is asked for. The server and `--out` give the same ones."""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from headwise.errors import HeadwiseError
from headwise.files import atomic, read_json, require_writable
from headwise.lab.maps import CAUTION
from headwise.server.explore import calculator, demo, timeline

FOLDER = Path(__file__).parents[1] / "pages" / "explore"
TITLES = {"timeline": "Timeline", "demo": "Live demo", "costs": "Costs", "model": "Your model"}


def site_files(served: bool, model: dict[str, Any] | None = None) -> dict[str, Callable[[], str]]:
    """For each path, a function that makes the file. `model` describes the served model, if there is one."""
    pages = {
        page: f"{'index' if page == 'timeline' else page}.html"
        for page in TITLES
        if served or page != "model"
    }
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(FOLDER), autoescape=True, trim_blocks=True)
    facts = {"pages": pages, "titles": TITLES, "served": served, "model": model, "caution": CAUTION}
    files: dict[str, Callable[[], str]] = {
        path: partial(templates.get_template(f"{page}.html").render, facts, page=page)
        for page, path in pages.items()
    }
    for asset in FOLDER.parent / "base.css", *FOLDER.glob("*.css"), *FOLDER.glob("*.js"):
        if served or asset.stem not in ("model", "sound"):
            files[asset.name] = partial(asset.read_text, encoding="utf-8")
    data: dict[str, Callable[[], Any]] = {
        "mechanisms": timeline.mechanisms,
        "patterns": timeline.patterns,
        "weights": partial(read_json, demo.WEIGHTS),
        "stacks": calculator.menu,
        **{f"costs-{place}": make for place, make in calculator.listed().items()},
    }
    return files | {f"data/{name}.js": partial(_script, name, make) for name, make in data.items()}


def _script(name: str, make: Callable[[], Any]) -> str:
    """A page that was opened from a disk may load a script, but may not fetch JSON."""
    return f'receive("{name}", {json.dumps(make(), separators=(",", ":"), default=str)});\n'


def write_site(out: Path, say: Callable[[str], None]) -> None:
    require_writable(out)
    folder = Path(os.path.realpath(out))
    if folder.is_dir() and any(folder.iterdir()):
        raise HeadwiseError(f"{out} is not empty. Give --out a new folder, or remove that one first.")
    if folder == Path.cwd():  # the rename would leave the shell in a folder that is gone
        raise HeadwiseError("--out is the current folder. Name a new one inside it, such as --out site.")
    say("Measuring each mechanism's pattern and costs.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with atomic(folder) as unfinished:
        (unfinished / "data").mkdir(parents=True)
        for path, make in site_files(served=False).items():
            (unfinished / path).write_text(make(), encoding="utf-8", newline="\n")
