"""The command line: it parses, calls and presents. Commands import PyTorch only when they run."""

import atexit
import gc
import inspect
import os
import re
import sys
from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from headwise import plugins
from headwise.addresses import conceal_each
from headwise.cli import (
    attention,
    data,
    demo,
    evaluate,
    explore,
    export,
    generate,
    info,
    lab,
    memory,
    models,
    predict,
    serve,
    shortlist,
    train,
    transcribe,
    translate,
)
from headwise.errors import HeadwiseError

Plugin = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE.py", help="Run this file first, to register mechanisms of your own."),
]

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _names_files(parameter: inspect.Parameter) -> bool:
    notes = getattr(parameter.annotation, "__metadata__", ())
    return any(re.search("FILE|DATA|MODEL", getattr(note, "metavar", None) or "") for note in notes)


def _with_plugins(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with `--plugin` as its last option, and with the secrets in its URLs concealed."""

    @wraps(command)
    def run(plugin: list[Path] | None, **arguments: Any) -> None:
        for file in plugin or ():
            plugins.load_file(file)
        command(**arguments | {name: conceal_each(arguments[name]) for name in files})

    signature = inspect.signature(command)
    files = [name for name, parameter in signature.parameters.items() if _names_files(parameter)]
    added = inspect.Parameter("plugin", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Plugin)
    run.__signature__ = signature.replace(parameters=[*signature.parameters.values(), added])  # type: ignore[attr-defined]
    run.__annotations__ = command.__annotations__ | {"plugin": Plugin}
    return run


COMMANDS: list[Callable[..., None]] = [
    train.train,
    translate.translate,
    models.models,
    generate.generate,
    predict.predict,
    transcribe.transcribe,
    evaluate.evaluate,
    data.data,
    memory.memory,
    info.info,
    shortlist.shortlist,
    export.export,
    serve.serve,
    explore.explore,
    demo.demo,
]
for command in COMMANDS:
    app.command()(_with_plugins(command))
for group_name, module in ("attention", attention), ("lab", lab):
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help=module.HELP)
    for name, command in module.COMMANDS.items():
        group.command(name)(_with_plugins(command))
    app.add_typer(group, name=group_name)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"headwise {version('headwise')}")
        raise typer.Exit


@app.callback()
def _headwise(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train, run and compare Transformers."""


def main() -> None:
    # OpenMP reads this as PyTorch loads. By default an idle thread spins for milliseconds, and if another
    # program has one of the cores, the thread that it waits for cannot run meanwhile.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # PyTorch's modules are never garbage, and each full collection spends a tenth of a second finding that
    # out. So those are made rarer, and the ones at exit skip whatever is left.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")  # type: ignore[union-attr]
    # Where Windows redirects it, it would be in a legacy code page, which cannot spell most messages.
    if sys.stderr is not None:  # it may have been closed
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            app(prog_name="headwise")
        finally:
            sys.stdout.flush()
    except HeadwiseError as error:
        _fail(str(error))
    except OSError as error:  # such as standard output on a full disk
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        _fail(f"{error.filename or 'Cannot write'}: {error.strerror or error}.")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("(out of|allocate|enough) memory", str(error)):
            raise
        _fail("There is not enough memory. Try a smaller model, batch or beam.")


def _fail(message: str) -> None:
    # Under torchrun every rank speaks, since the first to exit has the others killed.
    rank = f" on rank {os.environ['RANK']}" if "RANK" in os.environ else ""
    print(f"Error{rank}: {message}", file=sys.stderr)
    sys.exit(2)
