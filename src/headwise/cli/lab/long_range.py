"""The studies of long inputs: cost, extrapolation, recall and context."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from headwise.cli import options
from headwise.cli.lab.training import Seeds

if TYPE_CHECKING:
    from headwise.lab.studies.study import Study

Shape = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting of every arm's model, such as d_model=128."),
]


def cost(
    mixer: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Add a layer to Table 1, and leave out the rest of the catalogue. Repeatable.",
        ),
    ] = None,
    width: Annotated[
        list[int] | None,
        Option(metavar="D", help="A width to time. Repeatable; by default 64, 128, 256 and 512."),
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="Repeats of Table 1's timings.")] = 3,
) -> "Study":
    """Measure time, memory, path length and cache as a text grows. It needs a quiet machine."""
    from headwise.lab.studies.cost import Cost

    return Cost(seeds=seeds, **_given(mixers=mixer, widths=width))


def extrapolation(
    data: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Text to learn. By default, the source of Python's standard library."),
    ] = None,
    positions: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A scheme to train with. Repeatable; by default sinusoidal, learned, rotary, alibi, "
            "nope and drope.",
        ),
    ] = None,
    extension: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A scheme with a factor, to try on the rotary model. Repeatable; by default "
            "position-interpolation, ntk-aware and yarn.",
        ),
    ] = None,
    length: Annotated[int, Option(metavar="N", help="The tokens in a training row.")] = 32,
    seeds: Seeds = 3,
    changes: Shape = None,
    encoding: options.Encoding = "utf-8",
) -> "Study":
    """Train short and test long, with each scheme of positions."""
    from headwise.lab.studies.extrapolation import Extrapolation

    return Extrapolation(
        data=tuple(data or ()),
        encoding=encoding,
        length=length,
        seeds=seeds,
        settings=options.read_assignments(changes),
        **_given(schemes=positions, extensions=extension),
    )


def recall(
    mixer: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A mixer, or a pattern of them. Repeatable; by default attention, a window and "
            "three recurrences.",
        ),
    ] = None,
    head_width: Annotated[
        list[int] | None,
        Option(
            metavar="N", help="d_k and d_v, which set the state's size. Repeatable; by default 8, 16 and 32."
        ),
    ] = None,
    pairs: Annotated[int, Option(metavar="N", help="The most keys and values to remember.")] = 32,
    seeds: Seeds = 3,
    changes: Shape = None,
) -> "Study":
    """Measure associative recall against the size of a mixer's state."""
    from headwise.lab.studies.recall import Recall

    settings = options.read_assignments(changes)
    return Recall(pairs=pairs, seeds=seeds, settings=settings, **_given(mixers=mixer, head_widths=head_width))


def context(
    model: options.Model,
    length: Annotated[
        list[int] | None,
        Option(
            metavar="N", help="Tokens in a text. Repeatable; by default the model's context and its halves."
        ),
    ] = None,
    changes: options.Changes = None,
) -> "Study":
    """Find how much of its context a language model can use, by retrieval, tracing and aggregation."""
    from headwise.lab.studies.context import WorkingContext

    return WorkingContext(model=model, settings=options.read_assignments(changes), **_given(lengths=length))


def _given(**lists: list[Any] | None) -> dict[str, Any]:
    """Without repeats. The study has its own defaults for the rest."""
    return {name: tuple(dict.fromkeys(values)) for name, values in lists.items() if values}


STUDIES: list[Callable[..., "Study"]] = [cost, extrapolation, recall, context]
