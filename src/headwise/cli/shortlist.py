"""`headwise shortlist`."""

import dataclasses
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from headwise.cli import options


def shortlist(
    model: options.Model,
    data: Annotated[
        list[str],
        Argument(
            metavar="DATA...",
            help="A file of varied sentences to translate, one on each line; or data as for `train`.",
        ),
    ],
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Make a copy of MODEL with the shortlist. By default it goes into MODEL."),
    ] = None,
    as_json: options.Json = False,
    source_lang: options.SourceLang = None,
    target_lang: options.TargetLang = None,
    encoding: options.Encoding = "utf-8",
    threads: options.Threads = None,
) -> None:
    """Make a translator faster on a CPU, by scoring only its likely tokens."""
    from headwise.tasks.translation.screening import make_shortlist

    made = make_shortlist(
        model, data, out, source_lang=source_lang, target_lang=target_lang, encoding=encoding, threads=threads
    )
    if as_json:
        options.print_json(dataclasses.asdict(made))
        return
    options.print_rows(
        {
            "wrote": f"a shortlist{f' for {made.target_lang}' if made.target_lang else ''} in {made.folder}",
            "it scores": f"about {made.scored_tokens:,} of {made.vocab_size:,} tokens at each step",
            "agreement": f"of {made.sentences:,} held-out outputs, {made.same_outputs:,} are the same "
            f"in greedy search, and {made.same_at_beam:,} at its own beam of {made.beam}",
            "speed": f"{made.speed_up:.2f} times",
        }
    )
