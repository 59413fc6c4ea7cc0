"""Which files a command names, and where each one's translation goes. No file is made here."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from headwise.data.streams import content_name, local_path
from headwise.documents.formats import ARCHIVES, SUFFIXES
from headwise.documents.formats.markdown_headings import fragments_in
from headwise.documents.formats.rst_references import labels_its_titles, references_to_titles
from headwise.documents.left_alone import LeftAlone
from headwise.documents.versions.state import STATE_NAME
from headwise.errors import HeadwiseError
from headwise.files import PARTIAL_SUFFIX, require_writable
from headwise.translating.file_kinds import (
    FORMATS,
    format_of,
    is_an_asset,
    is_folder,
    is_local,
    read_document,
    why_not_a_document,
)

LARGEST_TEXT_DOCUMENT = 1_000_000  # bytes. A larger .txt, named alone, is a corpus and is streamed.


@dataclass(frozen=True)
class File:
    source: str  # a path or a URL
    target: Path | None  # None for standard output
    size: int = 1  # in bytes where that is known, as its share of a progress bar
    is_named: bool = True  # or else it was found in a folder

    @property
    def is_in_place(self) -> bool:
        return self.target is not None and os.path.realpath(self.source) == os.path.realpath(self.target)


@dataclass
class Plan:
    files: list[File] = field(default_factory=list)
    folder: Path | None = None  # that the outputs go into
    assets: list[File] = field(default_factory=list)  # pictures and the like, which are `skipped` too
    mirrors: dict[Path, Path] = field(default_factory=dict)  # each input folder's own folder of outputs
    skipped: list[LeftAlone] = field(default_factory=list)
    failures: list[tuple[list[str], str]] = field(default_factory=list)  # files, and the message for them
    linked: frozenset[str] = frozenset()  # the fragments that the files' links point to


def require_present(names: Sequence[str]) -> None:
    for name in names:
        if is_local(name) and not local_path(name).exists():
            raise HeadwiseError(f"Cannot read {name}: there is no such file. Check the name.")


def are_documents(names: Sequence[str], output: str | None, lines_wanted: bool) -> bool:
    """Whether each input becomes a file in its own format. If not, they are one stream of lines.

    Only plain text can be either. It is lines unless it goes to a folder, or is small and goes to a file.
    """
    if any(is_folder(name) or format_of(name) not in (None, "plain") for name in names):
        return True
    if lines_wanted or output is None or not all(map(format_of, names)):
        return False
    if names_folder(output):
        return True
    if len(names) > 1:
        return not Path(output).suffix and not Path(output).exists()
    path = local_path(names[0])
    return path.suffix.lower() in SUFFIXES and path.is_file() and path.stat().st_size <= LARGEST_TEXT_DOCUMENT


def names_folder(output: str) -> bool:
    return output.endswith(("/", os.sep)) or Path(output).is_dir()


def plan_documents(
    names: Sequence[str], output: str | None, others: Iterable[Path], encoding: str, source_lang: str | None
) -> Plan:
    """A lone folder is mirrored under `output`. Several inputs each keep their name there, as with `cp`.

    `others` are the files and folders that runs write elsewhere, which are never inputs.
    """
    if "-" in names:
        raise HeadwiseError("Standard input is read as lines. Translate it apart from documents and folders.")
    if len(names) == 1 and not is_folder(names[0]) and not (output and names_folder(output)):
        return Plan([_lone_file(names[0], Path(output) if output else None)])
    if not output or (format_of(output) and not names_folder(output)):
        what = f"{names[0]} is a folder, and each of its files" if len(names) == 1 else "Each of these files"
        raise HeadwiseError(f"{what} is translated into a file of its own. Name a folder for them with -o.")
    folder = Path(output)
    plan = Plan(folder=folder)
    require_writable(folder)
    ours = {os.path.realpath(each) for each in (folder, *others)}
    for name in dict.fromkeys(names):
        if is_folder(name):
            root, planned, skipped = local_path(name), len(plan.files), len(plan.skipped)
            base = folder / Path(os.path.abspath(root)).name if len(names) > 1 else folder  # noqa: PTH100
            for path in _walk(root, ours, plan):
                if reason := why_not_a_document(path, encoding, source_lang):
                    plan.skipped.append(LeftAlone(str(path), reason))
                    if is_an_asset(path, reason):
                        plan.assets.append(File(str(path), base / path.relative_to(root), is_named=False))
                else:
                    target = base / _translated_name(path.relative_to(root))
                    plan.files.append(_file(str(path), target, is_named=False))
            if len(plan.files) == planned:
                plan.failures.append(([name], _nothing_in(name, plan.skipped[skipped:])))
            else:
                plan.mirrors[root] = base
        elif format_of(name):
            plan.files.append(_file(name, folder / _translated_name(content_name(name))))
        else:
            advice = "If it is lines of text, translate it by itself."
            plan.failures.append(([name], f"{name} is in a format that is not read. {advice} {FORMATS}"))
    refuse_clashes(plan.files)
    plan.linked = frozenset(_linked_fragments(plan.files))
    return plan


def check_report(report: Path, others: Sequence[str | Path | None], may_replace: bool) -> None:
    """`others` are all the files that the run reads or writes."""
    if report.suffix.lower() not in (".html", ".htm", ".csv", ".xlf", ".xliff") or report.is_dir():
        raise HeadwiseError(f"--report takes the name of an .html, .xlf or .csv file, not {report}.")
    if os.path.realpath(report) in {os.path.realpath(local_path(str(each))) for each in others if each}:
        raise HeadwiseError(f"This run also reads or writes {report}. Give --report a name of its own.")
    if not may_replace and report.is_file():
        raise HeadwiseError(
            f"{report} already exists, and may hold a reviewer's work. Remove it, or choose another name. "
            "Without --update, --overwrite replaces it."
        )
    require_writable(report.parent)


def _lone_file(name: str, target: Path | None) -> File:
    if not format_of(name):
        raise HeadwiseError(f"{name} is not a document, in a format that is read. {FORMATS}")
    if target is None:
        if format_of(name) in ARCHIVES:
            raise HeadwiseError(f"{name} is not text, so it is not printed. Name a file for it with -o.")
        return _file(name, None)
    if SUFFIXES.get(target.suffix.lower()) not in (None, "plain", format_of(name)):
        suffix = content_name(name).suffix
        raise HeadwiseError(f"{name} keeps its format, so it cannot become {target}. End -o with {suffix}.")
    if not target.exists():
        require_writable(target.parent)
    return _file(name, target)


def _walk(root: Path, ours: set[str], plan: Plan) -> Iterator[Path]:
    """The files below a folder, in order, but for hidden ones and what runs such as this one write."""

    def refused(error: OSError) -> None:
        plan.failures.append(([error.filename], f"Cannot read {error.filename}: {error.strerror}."))

    for parent, folders, names in os.walk(root, onerror=refused):
        entries, folders[:] = sorted(folders + names), []
        for path in (Path(parent, name) for name in entries):
            if path.name == STATE_NAME or path.suffix == PARTIAL_SUFFIX or os.path.realpath(path) in ours:
                continue
            # Unlike Path's methods, these never raise.
            is_file, is_dir = os.path.isfile(path), os.path.isdir(path)  # noqa: PTH112, PTH113
            if path.name.startswith((".", "~$")):  # the second is Word's lock
                plan.skipped.append(LeftAlone(str(path), "hidden"))
            elif path.name == "node_modules":
                plan.skipped.append(LeftAlone(str(path), "installed packages"))
            elif is_dir and not _is_link(path):
                folders.append(path.name)
            elif is_file:
                yield path
            else:
                plan.skipped.append(LeftAlone(str(path), "a link to a folder, or no ordinary file"))


def _is_link(path: Path) -> bool:
    """Windows's junctions are links too, though `is_symlink` denies it."""
    return Path(os.path.realpath(path)) != Path(os.path.realpath(path.parent), path.name)


def _nothing_in(folder: str, skipped: list[LeftAlone]) -> str:
    message = f"{folder} holds no file that can be translated. {FORMATS}"
    # Those with a known suffix come first, since they are the ones that a user would ask about.
    first = sorted(skipped, key=lambda each: not format_of(each.place))[:3]
    examples = "; ".join(f"{each.place} ({each.reason})" for each in first)
    return f"{message} {len(skipped):,} left alone: {examples}." if skipped else message


def _linked_fragments(files: list[File]) -> Iterator[str]:
    for file in files:
        if format_of(file.source) == "markdown":
            with suppress(HeadwiseError):  # it fails by name when its turn comes
                text = read_document(file.source).decode(errors="ignore")
                yield from fragments_in(text)
    pages = [
        local_path(file.source) for file in files if format_of(file.source) == "rst" and is_local(file.source)
    ]
    with suppress(HeadwiseError, OSError):
        if pages and labels_its_titles(pages[0]):
            yield from references_to_titles(
                read_document(str(page)).decode(errors="ignore") for page in pages
            )


def refuse_clashes(files: list[File]) -> None:
    """A translation may replace its own source, but neither another's source nor another translation."""
    sources = {os.path.realpath(local_path(file.source)): file.source for file in files}
    writers: dict[str, str] = {}
    for file in files:
        source, target = os.path.realpath(local_path(file.source)), os.path.realpath(str(file.target))
        if target in sources and target != source:
            raise HeadwiseError(
                f"The translation of {file.source} would replace {sources[target]}, which is also to be "
                "translated. Name another folder with -o."
            )
        if target in writers:
            raise HeadwiseError(
                f"{writers[target]} and {file.source} would both become {file.target}. "
                "Name a folder that holds both, or translate them one at a time."
            )
        writers[target] = file.source


def _translated_name(path: PurePath) -> PurePath:
    """A gettext template becomes a catalogue."""
    return path.with_suffix(".po") if path.suffix.lower() == ".pot" else path


def _file(name: str, target: Path | None, is_named: bool = True) -> File:
    size = local_path(name).stat().st_size if is_local(name) else 1
    return File(name, target, max(size, 1), is_named)
