"""The study of decoders that write more than one token at a time."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from headwise.cli import options
from headwise.cli.lab.training import Assignments, Data

if TYPE_CHECKING:
    from headwise.lab.studies.study import Study


def parallel(
    data: Data = None,
    test: Annotated[
        list[str] | None,
        Option(
            metavar="FILE", help="Pairs to score and time on, as for --data. By default some are held out."
        ),
    ] = None,
    assignments: Assignments = None,
    encoding: options.Encoding = "utf-8",
) -> "Study":
    """What do fewer passes cost, and do they save time?

    Mask-predict and Jacobi decoding beside an ordinary decoder and a shallow one, at equal training budgets.
    """
    from headwise.lab.studies.parallel import Parallel

    settings = options.read_assignments(assignments)
    return Parallel(data=tuple(data or ()), test=tuple(test or ()), settings=settings, encoding=encoding)
