"""List the names, arguments, flags, settings and routes that the manual shows, one on each line.

`python scripts/public_surface.py` adds new ones to tests/promises/surface.txt. It never removes a line,
since a program may rely on whatever a release's manual showed. To break one on purpose, delete its line
and give the upgrade step in CHANGELOG.md.
"""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer.main
from command_reference import every_command
from fastapi import FastAPI

import headwise
import headwise.attention
from headwise import cli, registry
from headwise.files import write_text
from headwise.server.api import app
from headwise.tasks.settings import SECTIONS

ROOT = Path(__file__).parents[1]
PINNED = ROOT / "tests" / "promises" / "surface.txt"
TEMPLATE = ROOT / "src" / "headwise" / "lab" / "template.py"
# Users make these. Every other class is made for them, so its constructor is private.
CONSTRUCTED = {"Card", "Layer", "Linear", "Mixer", "ModelConfig", "Pattern", "Positions", "Role"}
CONSTRUCTED |= {"Transformer", "Tree", "Weighting"}


def arguments(name: str, function: Any) -> Iterator[str]:
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters, 1):
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            position = "" if each.kind is each.KEYWORD_ONLY else f" at {place}"
            shown = isinstance(each.default, str | int | float | tuple | None)
            default = "" if each.default is each.empty else f"={each.default!r}" if shown else "=..."
            yield f"{name}({each.name}{default}){position}"


def members(name: str, kind: type) -> Iterator[str]:
    """Those that headwise defines, and not those that come with a tuple or a PyTorch module."""
    for owner in (each for each in kind.__mro__ if each.__module__.startswith("headwise.")):
        for member in {*vars(owner), *inspect.get_annotations(owner)}:
            if not member.startswith("_"):
                yield f"{name}.{member}"
                if inspect.isroutine(method := getattr(kind, member, None)) and callable(method):
                    yield from arguments(f"{name}.{member}", method)


def python() -> Iterator[str]:
    for module in headwise, headwise.attention:
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            yield name
            if inspect.isclass(value):
                yield from members(name, value)
            if inspect.isfunction(value) or short in CONSTRUCTED:
                yield from arguments(name, value.__init__ if short in CONSTRUCTED else value)


def command_line() -> Iterator[str]:
    for name, command in every_command(typer.main.get_command(cli.app)):
        positional = [each.metavar for each in command.params if each.param_type_name == "argument"]
        yield " ".join([name, *positional])
        for each in command.params:
            if each.param_type_name == "option":
                yield from (f"{name} {flag}" for flag in (*each.opts, *each.secondary_opts))


def settings() -> Iterator[str]:
    for section, kind in SECTIONS.items():
        yield from (f"setting {section}.{field.name}" for field in dataclasses.fields(kind))
    for entry in registry.entries():
        if entry.plugin is None:
            yield f"{entry.kind} {entry.name}"
            # A saved config leaves out an option that has its default, so the default is fixed too.
            spec = inspect.getfullargspec(entry.make)
            for option in spec.kwonlyargs:
                defaults = spec.kwonlydefaults or {}
                default = f"={defaults[option]!r}" if option in defaults else ""
                yield f"{entry.kind} {entry.name}({option}{default})"


def routes() -> Iterator[str]:
    server = FastAPI()
    for router in app.ROUTERS:
        server.include_router(router)
    for path, methods in server.openapi()["paths"].items():
        if not path.startswith("/page/"):  # the translator page's own
            yield from (f"route {path} {method.upper()}" for method in methods)


def surface() -> set[str]:
    """All that a program can reach today, whether or not the manual shows it."""
    return {*python(), *command_line(), *settings(), *routes()}


def code_in(pages: list[Path]) -> str:
    """The pages' Python examples and inline code, one to a line, with flags spelt as Python's arguments."""
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    examples = re.findall(r"(?s)```python\n(.*?)```", text)
    spans = re.findall(r"`([^`\n]+)`", text)
    return "\n".join([*examples, *(span.removeprefix("--").replace("-", "_") for span in spans)])


def is_shown(line: str, code: str) -> bool:
    """Whether `code` uses this line's member, and its argument if that is optional.

    Names are matched without their classes, so a doubtful member is kept.
    """
    path, _, argument = line.removeprefix("headwise.").removeprefix("attention.").partition("(")
    _, _, member = path.partition(".")
    if member and not re.search(rf"(?m)(^|\.|def ){member}\b", code):
        return False
    name, has_default, _ = argument.partition("=")
    return not has_default or re.search(rf"(?i)\b{name}\b", code) is not None


def documented() -> set[str]:
    """Every flag, setting, route and exported name, and the members and arguments that the manual shows."""
    manual = code_in(sorted((ROOT / "docs").glob("*.md")))
    # `headwise.attention` is documented by one page, and by the file that `attention new` gives to users.
    plugins = code_in([ROOT / "docs" / "plugins.md"]) + TEMPLATE.read_text(encoding="utf-8")
    modules = code_in([ROOT / "docs" / "pytorch.md"]) + "\nforward"

    def code_for(line: str) -> str:
        if line.startswith("headwise.Transformer."):  # it is only ever called
            return modules if line.startswith("headwise.Transformer.forward") else ""
        if line.startswith(("headwise.Transformer", "headwise.attention.Layer")):
            return modules
        return plugins if line.startswith("headwise.attention.") else manual

    shown = (line for line in python() if is_shown(line, code_for(line)))
    return {*shown, *command_line(), *settings(), *routes()}


def pinned() -> set[str]:
    return set(PINNED.read_text(encoding="utf-8").splitlines())


if __name__ == "__main__":
    write_text(PINNED, "".join(f"{line}\n" for line in sorted(pinned() | documented())))
