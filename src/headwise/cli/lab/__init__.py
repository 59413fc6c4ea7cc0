"""`headwise lab`. A study's command takes its own options and gives a `Study`; the rest is added here."""

import inspect
import shlex
import sys
from collections.abc import Callable, Iterator
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from headwise.cli import options
from headwise.cli.lab import heads, long_range, parallel, training

if TYPE_CHECKING:
    from headwise.lab.studies.findings import Findings
    from headwise.lab.studies.study import Study

HELP = "Put a claim about Transformers, or a mechanism of your own, to a fair test."


def _carry_out(
    study: "Study",
    *,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="For the report: new, empty, or this same study's. By default lab-STUDY."),
    ] = None,
    scale: Annotated[
        float | None,
        Option(metavar="S", help="Multiplies the work. By default up to 1 on a CPU, and 8 on a GPU."),
    ] = None,
    minutes: Annotated[
        float | None, Option(metavar="M", help="Choose the scale that should take this long.")
    ] = None,
    device: Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda for every GPU, or cuda:N.")] = "auto",
    precision: options.Precision = "auto",
    threads: Annotated[
        int | None, Option(metavar="N", help="Runs at once on a CPU. By default, one for each usable core.")
    ] = None,
    json: options.Json = False,
) -> None:
    from headwise.lab.studies.folder import REPORT
    from headwise.lab.studies.runner import run_study

    out = out or Path(f"lab-{study.name}")
    try:
        conclusion = run_study(
            study,
            out,
            scale=scale,
            minutes=minutes,
            device=device,
            precision=precision,
            threads=threads,
            command=options.printable(shlex.join(["headwise", *sys.argv[1:]])),
            say=lambda line: options.print_notices([options.printable(line)]),
        )
    except KeyboardInterrupt:
        options.print_notices(["Stopped. The same command resumes."])
        raise
    if json:
        options.print_json(conclusion.document)
    else:
        for line in _verdict_lines(conclusion.findings):
            print(options.printable(line))
    options.print_notices([f"The report is {out / REPORT}"])
    if failed := len(conclusion.failures):
        options.print_notices([f"{failed} of the runs failed. The same command tries them again."])
        raise Exit(1)


def _verdict_lines(findings: "Findings") -> Iterator[str]:
    """A failed check that several verdicts share is spelt out only under the first."""
    told = set()
    for verdict in findings.verdicts:
        yield f"{verdict.outcome.upper()}: {verdict.claim}"
        if verdict.detail:
            yield f"  {verdict.detail}"
        if verdict.smallest_effect:
            yield f"  The smallest effect that it could see is {verdict.smallest_effect}."
        for check in verdict.failed_checks:
            yield (
                f"  {check.kind.capitalize()} check failed, as above."
                if check in told
                else f"  {check} {check.remedy}"
            )
            told.add(check)


def _command(make_study: Callable[..., "Study"]) -> Callable[..., None]:
    own = inspect.signature(make_study).parameters
    _, *shared = inspect.signature(_carry_out).parameters.values()

    @wraps(make_study)
    def run(**arguments: Any) -> None:
        study = make_study(**{name: arguments.pop(name) for name in own})
        _carry_out(study, **arguments)

    run.__signature__ = inspect.Signature([*own.values(), *shared])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*own.values(), *shared)}
    return run


COMMANDS = {
    each.__name__: _command(each)
    for each in (*training.STUDIES, *long_range.STUDIES, *heads.STUDIES, parallel.parallel)
}
