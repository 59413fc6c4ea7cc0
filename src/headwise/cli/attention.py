"""`headwise attention`."""

import dataclasses
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from headwise.cli import options
from headwise.cli.convert import convert

HELP = "List, explain, check and write attention mechanisms, and convert a model to one."


def list_mechanisms(as_json: options.Json = False) -> None:
    """List the mechanisms, oldest first."""
    from headwise.lab.catalogue import catalogue

    listings = catalogue()
    if as_json:
        options.print_json([dataclasses.asdict(each) for each in listings])
        return
    rows = [("date", "name", "kind", "time", "state", "arXiv", "title")]
    for each in listings:
        doubtful = each.date and not each.date_confirmed and each.plugin is None
        date = f"{each.date}?" if doubtful else each.date
        cells = date, each.name, each.kind, each.time, each.state, each.arxiv, each.title
        rows.append(tuple(cell or "-" for cell in cells))  # type: ignore[arg-type]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    if any(row[0].endswith("?") for row in rows):
        print("\n? The date has not been confirmed.")


def show(name: Annotated[str, Argument(metavar="NAME", help="A name from `attention list`.")]) -> None:
    """Explain a mechanism: the problem that it answers, its equation, its costs and how to choose it."""
    from headwise import registry
    from headwise.lab.catalogue import PROBLEMS, flags, listing, written

    entry = registry.find(name)
    facts, text = listing(entry, registry.entries()), entry.describe().text
    print(f"{text or name}\n")
    rows = {
        "kind": facts.kind,
        "date": facts.date and f"{facts.date} ({facts.date_source or 'not confirmed'})",
        "problem": facts.problem,
        "answers": "; ".join(f"{each} ({PROBLEMS.get(each, 'its own')})" for each in facts.answers),
        "compute": facts.time and f"{facts.time} time and {facts.memory} memory, in the length of a text",
        "cache": facts.state and f"{facts.state} in the length",
        "forms": ", ".join(facts.forms or ()),
        "joins": ", ".join(f"+{kind}" for kind in getattr(entry.make, "takes", ())),
        "options": written(facts.options),
        "lacks": "; ".join(f"{what} ({why})" for what, why in getattr(entry.make, "breaks", {}).items()),
        "variants": ", ".join(facts.variants),
        "used in": ", ".join(facts.used_in),
        "oracle": entry.card and (facts.oracle or "none"),
        "plug-in": facts.plugin,
        "choose it": " or ".join(flags(facts)),
    }
    options.print_rows({name: value for name, value in rows.items() if value})


def check(
    subjects: Annotated[
        list[str] | None,
        Argument(
            metavar="NAME | FILE.py:CLASS",
            help="Options may follow in brackets. FILE.py alone is all that it registers. By default, all.",
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A setting of the small model that holds it: kv_heads=2."),
    ] = None,
    length: Annotated[
        int | None,
        Option(metavar="TOKENS", help="The longest text. By default 4,100, or past the largest window."),
    ] = None,
    as_json: options.Json = False,
    threads: options.Threads = None,
) -> None:
    """Check for leaks from the future, and for faults of cache, padding, beams, gradients and precision.

    It exits with 1 if any check fails, and prints the smallest failing case and its likely cause.
    """
    from headwise.engine.hardware import choose_runtime
    from headwise.lab.checking import check_catalogue, check_subjects
    from headwise.model.config import ModelConfig
    from headwise.schema import check_types

    settings = check_types(ModelConfig, options.read_assignments(assignments))
    cores = choose_runtime("cpu", "fp32", threads, training=False).threads
    choose_runtime("cpu", "fp32", 1, training=False)  # the tensors are too small to share
    reports = []
    checked = (
        check_subjects(subjects, settings, length) if subjects else check_catalogue(settings, length, cores)
    )
    for report in checked:
        reports.append(report)
        if not as_json:
            print(report if subjects or report.failures else report.summary(), flush=True)
    failed = [report.name for report in reports if report.failures]
    if as_json:
        options.print_json(
            [
                {
                    "name": name,
                    "passed": name not in failed,
                    "findings": [each._asdict() for each in findings],
                }
                for name, findings in reports
            ]
        )
    else:
        names = f" Failed: {', '.join(failed)}." if failed else ""
        print(f"{len(reports) - len(failed)} of {len(reports)} passed.{names}")
    if failed:
        raise Exit(1)


def new(file: Annotated[Path, Argument(metavar="FILE.py", help="A file that does not exist yet.")]) -> None:
    """Write a working plug-in to start from."""
    from headwise.lab.scaffold import write_plugin

    name, class_name = write_plugin(file)
    quoted = shlex.quote(str(file))
    print(
        f"Wrote {file}, which registers {name!r}. Next:\n"
        f"  headwise attention check {quoted}:{class_name}\n"
        f"  headwise train DATA... --out DIR --plugin {quoted} --set decoder_mixer={name}"
    )


COMMANDS: dict[str, Callable[..., None]] = {
    "list": list_mechanisms,
    "show": show,
    "check": check,
    "new": new,
    "convert": convert,
}
