"""Arguments that several commands share, and the forms in which they print results."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

from typer import Argument, Option

from headwise.errors import HeadwiseError, missing_extra

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A model folder, ours or Hugging Face's, or a hub name such as google-t5/t5-small.",
    ),
]
Data = Annotated[
    list[str],
    Argument(
        metavar="DATA...",
        help="Paths or URLs: text files in pairs, source then target; or TSV, CSV, JSON Lines or Parquet.",
    ),
]
Valid = Annotated[
    list[str] | None,
    Option(
        metavar="FILE",
        help="Validation data; give it twice for a pair of files. By default some DATA is held out.",
    ),
]
SourceLang = Annotated[str | None, Option(metavar="TAG", help="The language to translate from, such as en.")]
TargetLang = Annotated[str | None, Option(metavar="TAG", help="The language to translate into.")]
Encoding = Annotated[str, Option(metavar="NAME", help="The encoding of text that has no byte-order mark.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or cuda:N; to train, also mps.")]
Precision = Annotated[
    str, Option(metavar="NAME", help="auto, fp32, bf16 or int8; to train, fp16 in place of int8.")
]
Threads = Annotated[
    int | None, Option(metavar="N", help="CPU threads. By default, one for each usable core.")
]
Beam = Annotated[
    int | None, Option(metavar="N", help="Beam width; 1 is greedy. By default the model's own, usually 4.")
]
Changes = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a setting of MODEL that its weights still fit, such as 'positions=yarn(factor=4)', "
        "a chat model's prompt, or an endpoint's concurrency, timeout or cache.",
    ),
]
Raw = Annotated[
    bool,
    Option("--raw", help="Give the model each line as it stands: nothing is protected, checked or retried."),
]
Formality = Annotated[
    str | None, Option(metavar="NAME", help="formal or informal: how a chat model is to address the reader.")
]
Instructions = Annotated[
    str | None, Option(metavar="TEXT", help="Tell a chat model more, such as 'The readers are doctors.'")
]
Host = Annotated[str, Option(metavar="ADDRESS", help="Where to listen. 0.0.0.0 lets other machines in.")]
Port = Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any that is free.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def read_assignments(assignments: Iterable[str] | None) -> dict[str, str]:
    """The values of `--set`."""
    settings = {}
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        if not equals:
            raise HeadwiseError(f"--set takes KEY=VALUE, such as dropout=0.2, not {assignment!r}.")
        settings[key.strip()] = value.strip().strip("\"'")
    return settings


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """For imports of what a plain install lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(error.name, extra) from error


@contextmanager
def resumable() -> Iterator[None]:
    """For a training run, which says after Ctrl-C how to go on."""
    try:
        yield
    except KeyboardInterrupt as interruption:
        print(str(interruption) or "Stopped. The same command resumes.", file=sys.stderr)
        raise


def printable(text: str) -> str:
    """Names and places come from files, and must not command the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, ensure_ascii=False))


def print_rows(rows: Mapping[str, str], indent: str = "") -> None:
    width = max(map(len, rows))
    for name, value in rows.items():
        print(f"{indent}{name:{width}}  {value}".replace("\n", f"\n{indent}{'':{width}}  "))


def print_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        print(notice, file=sys.stderr)


def load_model(
    model: str,
    task: str | None,
    device: str,
    precision: str,
    threads: int | None,
    assignments: Iterable[str] | None = None,
) -> Any:
    """As `headwise.load`, and say what the model cannot honour."""
    from headwise.tasks.loading import load

    settings = read_assignments(assignments)
    loaded = load(model, task=task, device=device, precision=precision, threads=threads, settings=settings)
    print_notices(loaded.notices)
    return loaded
