"""The studies that train several models on one corpus."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from headwise.cli import options

if TYPE_CHECKING:
    from headwise.lab.studies.study import Study

Data = Annotated[
    list[str] | None,
    Option(
        metavar="FILE",
        help="What to train on, as for `train`; twice for a pair of files. By default, built-in data.",
    ),
]
Seeds = Annotated[
    int, Option(metavar="N", help="Runs of each arm. Raising it later keeps those that are made.")
]
Rates = Annotated[
    list[float] | None,
    Option(
        "--learning-rate",
        metavar="R",
        help="A peak learning rate to try; repeat it for several. One alone skips the sweep.",
    ),
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting for every arm, such as max_length=256."),
]


def _shared(
    data: list[str] | None, seeds: int, rate: list[float] | None, assignments: list[str] | None, encoding: str
) -> dict[str, Any]:
    chosen = {"data": tuple(data or ()), "seeds": seeds, "rates": tuple(rate or ()), "encoding": encoding}
    return chosen | {"settings": options.read_assignments(assignments)}


def compare(
    arms: Annotated[
        list[str] | None,
        Argument(
            metavar="ARM...",
            help="transformer, a mechanism, a pattern of layers, a preset, or settings as 'KEY=VALUE; ...'. "
            "Each is compared with the first. By default, the translators: transformer lstm convs2s.",
        ),
    ] = None,
    task: Annotated[
        str | None, Option(metavar="NAME", help="lm, the default when arms are named, or translation.")
    ] = None,
    data: Data = None,
    seeds: Seeds = 3,
    rate: Rates = None,
    assignments: Assignments = None,
    encoding: options.Encoding = "utf-8",
) -> "Study":
    """Is one mechanism better than another?

    The arms are matched in parameters and tokens, and each has its own sweep of rates. The report gives
    quality, speed and cache.
    """
    from headwise.lab.studies.compare import TRANSLATORS, Compare

    task = task or ("lm" if arms else "translation")
    named = tuple(arms or (TRANSLATORS if task == "translation" else ()))
    return Compare(arms=named, task=task, **_shared(data, seeds, rate, assignments, encoding))


def ablation(
    row: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A letter from A to E, or one row's name, to train beside the base and the control. "
            "Repeatable; by default all.",
        ),
    ] = None,
    data: Data = None,
    seeds: Seeds = 3,
    rate: Rates = None,
    assignments: Assignments = None,
    encoding: options.Encoding = "utf-8",
) -> "Study":
    """Does the paper's Table 3 hold at a small scale?

    Rows A to E beside the published ones; and no scaling of scores, no positions, and pre-norm.
    """
    from headwise.lab.studies.ablation import Ablation

    return Ablation(rows=tuple(row or ()), **_shared(data, seeds, rate, assignments, encoding))


def hybrid(
    cheap: Annotated[str, Option(metavar="MIXER", help="The layer with a small state.")] = "gated-delta-net",
    full: Annotated[str, Option(metavar="MIXER", help="The layer that sees everything.")] = "multi-head",
    data: Data = None,
    seeds: Seeds = 3,
    rate: Rates = None,
    assignments: Assignments = None,
    encoding: options.Encoding = "utf-8",
) -> "Study":
    """How many layers need full attention?

    Language models at each ratio of recurrent to full layers, from none to all.
    """
    from headwise.lab.studies.hybrid import Hybrid

    return Hybrid(cheap=cheap, full=full, **_shared(data, seeds, rate, assignments, encoding))


def scaling(
    width: Annotated[
        list[int] | None,
        Option(metavar="N", help="A d_model to train; give four or more. The largest is held out."),
    ] = None,
    data: Data = None,
    seeds: Seeds = 3,
    rate: Rates = None,
    assignments: Assignments = None,
    encoding: options.Encoding = "utf-8",
) -> "Study":
    """Does a power law predict the loss of a larger model?

    Loss against parameters and compute, and dense models against experts at equal compute.
    """
    from headwise.lab.studies.scaling import Scaling

    return Scaling(widths=tuple(width or Scaling.widths), **_shared(data, seeds, rate, assignments, encoding))


STUDIES: list[Callable[..., "Study"]] = [compare, ablation, hybrid, scaling]
