"""`headwise attention convert`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from headwise.cli import options


def convert(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL", help="A language model: a folder, or a hub name such as openai-community/gpt2."
        ),
    ],
    data: Annotated[
        list[str],
        Argument(
            metavar="DATA...",
            help="Text like that which it will read: files, folders, JSON Lines or Parquet.",
        ),
    ],
    to: Annotated[
        str,
        Option(
            metavar="MECHANISM",
            help="A name from `attention list`, with any options: 'grouped-query(kv_heads=6)'. "
            "Or a pattern of layers: 'gated-delta-net, multi-head'.",
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The model folder: new, empty, or this same run's.")],
    valid: Annotated[
        list[str] | None, Option(metavar="FILE", help="Validation text. By default some DATA is held out.")
    ] = None,
    tests: Annotated[
        list[str] | None,
        Option(
            "--test", metavar="FILE", help="More text to score, best of another kind. Repeat it for several."
        ),
    ] = None,
    test_tokens: Annotated[int, Option(metavar="N", min=1, help="How much of each test to score.")] = 16384,
    context: Annotated[
        int | None,
        Option(metavar="TOKENS", help="The length at which to train and measure. By default, up to 1,024."),
    ] = None,
    minutes: Annotated[float | None, Option(metavar="M", help="Train for this long.")] = None,
    steps: Annotated[
        int | None, Option(metavar="N", help="Train for this many updates; by default 300.")
    ] = None,
    random_start: Annotated[
        bool, Option("--random-start", help="Give the new layers none of the old weights, as a control.")
    ] = False,
    seed: Annotated[int | None, Option(metavar="S", help="The seed for new weights and data order.")] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="One setting, such as kv_heads=4 or learning_rate=0.002."),
    ] = None,
    encoding: options.Encoding = "utf-8",
    as_json: options.Json = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
) -> None:
    """Change a trained language model's attention, and report its perplexity, cache and speed.

    The new layers start from the old weights, and are trained to imitate the original. If it is stopped or
    killed, the same command resumes it. --minutes counts neither the start nor the final measurements.
    """
    from headwise.engine.hardware import choose_runtime
    from headwise.tasks.converting import run
    from headwise.tasks.converting.task import Conversion, ConversionTask

    flags = {"max_length": context, "minutes": minutes, "steps": steps, "seed": seed}
    settings: dict[str, Any] = options.read_assignments(assignments)
    settings |= {name: value for name, value in flags.items() if value is not None}
    with options.resumable():
        record = run.convert(
            model,
            data,
            out,
            Conversion(to=to, random_start=random_start, test_tokens=test_tokens),
            valid=valid or [],
            tests=tests or [],
            settings=settings,
            encoding=encoding,
            runtime=choose_runtime(device, precision, threads, training=True),
        )
    if record and as_json:
        options.print_json(record["result"]["conversion"])
    elif record:
        rows = ConversionTask.conclusions(record)
        options.print_rows({name: options.printable(words) for name, words in rows.items()})
