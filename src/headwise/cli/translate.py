"""`headwise translate`."""

import json
import re
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

from typer import Argument, Exit, Option

from headwise.cli import options
from headwise.cli.lines import LineSource
from headwise.cli.progress import Pace
from headwise.errors import HeadwiseError
from headwise.files import open_output, refuse_to_replace, remove_abandoned_partials

if TYPE_CHECKING:
    from headwise.translating.file_languages import Pipelines
    from headwise.translating.order import Order
    from headwise.translating.review import Review
    from headwise.translating.translator import Translator

_LINE_BREAK = re.compile(r"\r\n?|\n")


def translate(
    model: Annotated[
        str | None,
        Argument(
            metavar="[MODEL]",
            help="A model folder, a hub name or an endpoint. Leave it out, and give both languages, to have "
            "one of Firefox's chosen and downloaded.",
        ),
    ] = None,
    files: Annotated[
        list[str] | None,
        Argument(
            metavar="[FILE]...",
            help="Folders, documents (Markdown, reStructuredText, HTML, PO, XLIFF, JSON, YAML, SRT, WebVTT, "
            "DOCX, PPTX, XLSX, ODT, EPUB, text) or files of lines. By default, standard input.",
        ),
    ] = None,
    output: Annotated[
        str | None,
        Option(
            "--out",
            "-o",
            metavar="PATH",
            help="Write to this file, or into this folder. {lang}, "
            "{locale} or {android} in it stands for each target language.",
        ),
    ] = None,
    update: Annotated[
        bool,
        Option("--update", help="Translate only what is new or changed, keep corrections, and copy assets."),
    ] = False,
    check: Annotated[
        bool, Option("--check", help="Change nothing, and exit with code 1 if --update has work to do.")
    ] = False,
    review: Annotated[
        list[str] | None,
        Option(
            metavar="FILE",
            help="Merge what a reviewer corrected or approved in this report (.xlf or .csv). "
            "May be repeated.",
        ),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that exist, even inputs.")] = False,
    glossary: Annotated[
        str | None, Option(metavar="FILE", help="Terms that must be used: CSV, TSV or TBX.")
    ] = None,
    memory: Annotated[
        list[str] | None,
        Option(
            metavar="FILE",
            help="Reuse exact matches, and offer near ones, from TMX, XLIFF, PO, a table, or a source "
            "file and then its translation. May be repeated.",
        ),
    ] = None,
    retranslate: Annotated[
        bool,
        Option(
            "--retranslate",
            help="Also translate what a PO or XLIFF file has translated already. With --update, only drafts.",
        ),
    ] = False,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Write a review report, flags first: .html, .xlf or .csv.")
    ] = None,
    fail_on_flags: Annotated[
        bool, Option("--fail-on-flags", help="Exit with code 1 if anything is flagged.")
    ] = False,
    formality: options.Formality = None,
    instructions: options.Instructions = None,
    raw: options.Raw = False,
    beam: options.Beam = None,
    mbr: Annotated[
        int | None,
        Option(metavar="N", help="Draw N samples, and choose the translation that is most like them all."),
    ] = None,
    passes: Annotated[
        int | None,
        Option(metavar="N", help="For a mask-predict model, its passes over a draft. By default 10."),
    ] = None,
    jacobi: Annotated[
        int | None,
        Option(metavar="N", help="Search greedily, feeding N tokens at once, with the same result."),
    ] = None,
    n_best: Annotated[int, Option(metavar="N", help="With --json, add N - 1 alternatives to each line.")] = 1,
    as_json: Annotated[
        bool, Option("--json", help="Print each line as an object with text, score and flags.")
    ] = False,
    assignments: options.Changes = None,
    source_lang: options.SourceLang = None,
    target_lang: Annotated[
        list[str] | None,
        Option(metavar="TAG", help="The language to translate into. Files may have several, as in de,fr."),
    ] = None,
    encoding: options.Encoding = "utf-8",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
) -> None:
    """Translate lines, documents or folders.

    Lines give one line out for each line in. A document keeps its format, and only its prose changes. If
    one cannot be translated the others go on, and the exit code is 2. With --update and no FILE, the files
    and settings are those in headwise.toml.
    """
    from headwise.translating import file_plan
    from headwise.translating.order import Order, languages_in
    from headwise.translating.runs import Run

    def load(order: Order) -> "Translator":
        from headwise.tasks.loading import download_translator

        assert order.model is not None
        download_translator(order.model, order.source_lang, order.target_lang)  # refuses a language first
        return options.load_model(order.model, "translation", device, precision, threads, assignments)

    searching = {"mbr": mbr, "passes": passes, "jacobi": jacobi}
    assignments = [*(assignments or []), *(f"{name}={n}" for name, n in searching.items() if n is not None)]
    update = update or check or bool(review)
    given = Order(
        [],
        output,
        source_lang=source_lang,
        glossary=glossary,
        memories=memory or [],
        formality=formality,
        instructions=instructions,
        beam=beam,
        assignments=assignments,
        encoding=encoding,
    )
    arguments = [] if model is None else [model, *(files or [])]
    orders, reviews = _orders(arguments, given, languages_in(target_lang or []), update)
    order = orders[0]
    if n_best > 1 and not as_json:
        raise HeadwiseError("--n-best needs --json, so that each input still gives one line.")
    if raw and order.resources:
        raise HeadwiseError("--raw is the bare model, so it takes no --glossary or --memory.")
    shows_bar = bool(order.output) or update or not sys.stdout.isatty()  # never among the results
    if not update and not file_plan.are_documents(order.names, order.output, lines_wanted=raw or as_json):
        if orders[1:]:
            raise HeadwiseError("Lines go into one language at a time. Give one --target-lang.")
        lines = _run_lines(order, load, report, overwrite, raw, n_best, as_json, shows_bar)
        raise Exit(130 if lines.stopped else int(fail_on_flags and bool(lines.flags)))
    if raw or as_json:
        raise HeadwiseError(
            f"{'--raw' if raw else '--json'} is for lines of text, and not for documents or folders. "
            "Leave it out; --report FILE.csv lists each unit with its score and flags."
        )
    run = Run(
        orders,
        load,
        _say,
        lambda size: Pace(lambda: size, "unit", shows_bar and not check),
        update=update,
        check=check,
        retranslate=retranslate,
        overwrite=overwrite,
        review_files=[*reviews, *(review or [])],
        report=report,
    )
    run.translate()
    for line in run.summary():
        _say(line)
    run.write_reports()
    if run.is_stopped or run.failures:
        raise Exit(130 if run.is_stopped else 2)
    raise Exit(int((fail_on_flags and run.has_flags) or (check and bool(run.changes.files))))


def _orders(
    arguments: list[str], given: "Order", target_langs: list[str], update: bool
) -> tuple[list["Order"], list[str]]:
    """One for each target language and each of a project's files; and the project's reviews."""
    from headwise.cli.model_or_file import model_and_files
    from headwise.tasks.translating_files import with_model
    from headwise.translating.file_kinds import format_of, is_local
    from headwise.translating.project import PROJECT_NAME, Project

    names = arguments[1:]
    # An update may need no model, so one that is not on this machine is an error only if it is needed.
    is_absent = (
        bool(names)
        and not format_of(arguments[0])
        and is_local(arguments[0])
        and not Path(arguments[0]).exists()
    )
    if not update or (arguments and not is_absent):
        names = model_and_files(arguments, given.source_lang, next(iter(target_langs), None))[1]
    model = arguments[0] if len(arguments) > len(names) else None
    reviews: list[str] = []
    if update and not names:
        if given.output or not (project := Project.nearest()):
            raise HeadwiseError(f"Name the files to update, or list them in {PROJECT_NAME} and leave out -o.")
        orders, reviews = project.orders(replace(given, model=model), target_langs), project.reviews
    else:
        order = replace(given, names=names or ["-"], model=model)
        orders = order.for_each(target_langs, is_in_place=update and not given.output)
    return list(map(with_model, orders)), reviews


def _run_lines(
    order: "Order",
    load: Callable[["Order"], "Translator"],
    report: Path | None,
    overwrite: bool,
    raw: bool,
    n_best: int,
    as_json: bool,
    shows_bar: bool,
) -> "Review":
    from headwise.translating import file_kinds, file_plan, runs
    from headwise.translating.review import Review

    names, output = order.names, order.output
    runs.check_inputs(order)
    for name in names:
        file_kinds.require_lines(name, order.source_lang)
    if output and file_plan.names_folder(output):
        raise HeadwiseError(f"{output} is a folder, but lines go into one file. Give -o the name of a file.")
    if output and not overwrite:
        refuse_to_replace(Path(output))
    if report:
        file_plan.check_report(report, [*names, *order.resources, output], overwrite)
    if output:
        remove_abandoned_partials(Path(output).parent)
    pipelines = runs.pipelines_for(order, load(order), _say, n_best)
    review = Review(order.model or "", keeps_segments=report is not None, noun="line")
    try:
        with open_output(Path(output), overwrite) if output else nullcontext(sys.stdout.buffer) as stream:
            source = LineSource(list(names), order.encoding)
            _translate_lines(source, stream, pipelines, review, raw, as_json, shows_bar)
    except KeyboardInterrupt:
        review.stopped = True
        if output:
            raise  # nothing was kept, so there is nothing to count
    if names != ["-"] or output or order.resources or report or review.flags:  # a plain filter adds nothing
        for line in review.summary():
            _say(line)
    if report and (review.files or not review.stopped):
        runs.write_report(review, report, overwrite, _say)
    return review


def _translate_lines(
    source: LineSource,
    stream: BinaryIO,
    pipelines: "Pipelines",
    review: "Review",
    raw: bool,
    as_json: bool,
    shows_bar: bool,
) -> None:
    from headwise.documents.inline import inline, spelled
    from headwise.documents.units import Unit
    from headwise.translating.translator import as_translation

    languages, pipeline = pipelines.open(*pipelines.flags)  # refuse bad options before waiting for input
    with Pace(source.count, review.noun, shows_bar and not source.is_live) as pace:
        for name, first, lines in source.batches(pace):
            units = [Unit(inline([line]), f"line {number}") for number, line in enumerate(lines, first)]
            outcomes = pipelines.run_bare(lines) if raw else pipeline.run(units)
            if as_json:
                texts = [
                    json.dumps(as_translation(each), default=vars, ensure_ascii=False) for each in outcomes
                ]
            else:  # a memory's translation may have several lines
                texts = [_LINE_BREAK.sub(" ", spelled(each.target)) for each in outcomes]
            stream.write("".join([f"{text}\n" for text in texts]).encode())
            stream.flush()
            review.add(name, units, outcomes, languages)


def _say(message: str) -> None:
    print(options.printable(message), file=sys.stderr)
