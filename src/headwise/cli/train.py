"""`headwise train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import headwise
from headwise.cli import options
from headwise.cli.data import Data
from headwise.tasks.table import TASK_CHOICES


def train(
    data: Data,
    out: Annotated[Path, Option(metavar="DIR", help="The model folder: new, empty, or this same run's.")],
    task: Annotated[str | None, Option(metavar="NAME", help=TASK_CHOICES)] = None,
    from_model: Annotated[
        str | None,
        Option("--from", metavar="MODEL", help="Train this model further: a folder or a hub name."),
    ] = None,
    teacher: Annotated[
        str | None,
        Option(metavar="MODEL", help="Distil this translator into a small one. DATA is source text alone."),
    ] = None,
    valid: options.Valid = None,
    general: Annotated[
        list[str] | None,
        Option(
            metavar="FILE",
            help="Test pairs from outside the domain, to compare with --from or --teacher; as for --valid.",
        ),
    ] = None,
    both_directions: Annotated[
        bool, Option("--both-directions", help="Train one translator for both ways.")
    ] = False,
    monolingual: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Text in the target language, to back-translate. May be repeated."),
    ] = None,
    minutes: Annotated[float | None, Option(metavar="M", help="Train for this long.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Train for this many updates, repeatably.")] = None,
    preset: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="tiny, small, base, big, gpt2, llama, a published stack such as jamba or lstm, or a recipe "
            "from `attention list`. By default, what suits the data.",
        ),
    ] = None,
    recipe: Annotated[str | None, Option(metavar="NAME", help="fast, the default, or paper.")] = None,
    seed: Annotated[
        int | None, Option(metavar="S", help="The seed for weights, data order and dropout.")
    ] = None,
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="Settings from a file.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting, such as dropout=0.2.")
    ] = None,
    source_lang: options.SourceLang = None,
    target_lang: options.TargetLang = None,
    encoding: options.Encoding = "utf-8",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
) -> None:
    """Train a translator on parallel text, or a language model, a classifier or a parser.

    With neither --minutes nor --steps, it stops when validation stops improving. If it is stopped or
    killed, the same command resumes it. With a larger budget or more data, a finished translator goes on.

    A translator from --from is scored before and after, and replaced only if the result is better. Add
    --set lora_rank=16 for LoRA. --minutes counts neither that scoring nor a teacher's translating.
    """
    settings = options.read_assignments(assignments)
    with options.resumable():
        headwise.train(
            data,
            out,
            task=task,
            from_model=from_model,
            teacher=teacher,
            valid=valid or (),
            general=general or (),
            both_directions=both_directions,
            monolingual=monolingual or (),
            preset=preset,
            recipe=recipe,
            minutes=minutes,
            steps=steps,
            seed=seed,
            config=config,
            settings=settings,
            source_lang=source_lang,
            target_lang=target_lang,
            encoding=encoding,
            device=device,
            precision=precision,
            threads=threads,
        )
