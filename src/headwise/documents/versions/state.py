"""The one text file that remembers what was written, so that a later run can tell what has changed.

It has a section for each output, and there a line for each unit, in the source's order. So two branches that
change different texts change different lines. The translations are the truth and this is only evidence about
them: a line that cannot be read is passed over, and both sides of a merge conflict are read.

A section is appended just before its output appears, and the file is tidied when the run ends. After a kill
there are two versions of a section, as after a conflict, and the output shows which one is true of it.
"""

import json
import os
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from headwise.documents.inline import Inline, Tag, inline
from headwise.documents.units import Unit
from headwise.documents.versions.fingerprints import digest, file_digest, fingerprint
from headwise.errors import HeadwiseError
from headwise.files import write_text

STATE_NAME = ".headwise-state"
PERSON = "person"  # the origin of a text that someone wrote, corrected or approved
NO_ID, END = "-", "end"  # in place of an id: for running text, and for the lines after the last unit
SHARED = ("+",)  # in place of targets: its translation is one with that of the unit before

_FORMAT_VERSION = 1
_HEADING = (
    f"# headwise state {_FORMAT_VERSION}. Commit this file with the translations.\n"
    "# If a merge conflicts here, leave the markers in: the next --update reads both sides.\n"
)
_RECORD = re.compile(
    r"([\w-]+) ([\w./-]+) ([\w./,+-]+) ([a-z]+)(-?\d+\.\d+)? ([\w.-]*):([\w.-]*)(?: (\{.*\}))?", re.ASCII
)
_FACTS = "source", "source_lang", "target_lang", "source_digest", "digest", "translator", "options"


class Record(NamedTuple):
    """What a run knew of a unit. The texts are there as fingerprints."""

    id: str
    source: str
    targets: tuple[str, ...]  # a paragraph's translation may be several, or none
    origin: str
    score: float = 0.0
    before: str = ""  # digests of the source's lines between the previous unit and this one
    own: str = ""  # and of its own lines, unless an earlier unit shares them
    flags: dict[str, str] = {}  # noqa: RUF012  # never changed in place


class Shelved(NamedTuple):
    """A person's translation whose source has changed or gone. It serves again if that source comes back."""

    source: str  # a fingerprint
    id: str  # the unit's own, so that a person can find it
    text: Inline


@dataclass
class Section:
    """What is known of one output."""

    source: str = ""  # its path, from the state file
    source_lang: str | None = None
    target_lang: str | None = None
    # These four are kept only where they are needed, since every merge would conflict over them.
    source_digest: str = ""
    digest: str = ""
    translator: str = ""
    options: str = ""
    seal: str = ""  # shows that a large file is up to date
    records: list[Record] = field(default_factory=list)
    shelved: list[Shelved] = field(default_factory=list)


class State:
    def __init__(self, folder: Path) -> None:
        self._folder = os.path.realpath(folder)
        self.path = Path(self._folder, STATE_NAME)
        self._versions, self._is_tidy = _read(self.path)
        self._changed: dict[str, list[Section]] = {}

    @classmethod
    def covering(cls, output: Path, home: Path, opened: Mapping[Path, "State"] = {}) -> "State":
        """The nearest state file that knows this file or folder, or else the one in `home`."""
        place = Path(os.path.realpath(output))
        for folder in (place, *place.parents):
            if os.path.isfile(folder / STATE_NAME):  # noqa: PTH113  # unlike Path's, it never raises
                state = opened.get(folder / STATE_NAME) or cls(folder)
                if state.versions(place) or any(state.outputs_in(place)):
                    return state
            if os.path.lexists(folder / ".git"):
                break
        return opened.get(Path(os.path.realpath(home), STATE_NAME)) or cls(home)

    def versions(self, output: Path) -> list[Section]:
        """Oldest first. There are several after a kill or a merge conflict."""
        return self._versions.get(self.name_of(output), [])

    def outputs_in(self, folder: Path) -> Iterator[Path]:
        inside = os.path.realpath(folder)
        for name in list(self._versions):
            if self._versions[name] and (path := self.path_of(name)).is_relative_to(inside):
                yield path

    def name_of(self, path: Path | str) -> str:
        """A link among the outputs is known by its own name."""
        parent, name = os.path.split(os.path.abspath(path))  # noqa: PTH100
        whole = os.path.realpath(path) if os.path.isdir(path) else Path(os.path.realpath(parent), name)  # noqa: PTH112
        if Path(whole).drive != Path(self._folder).drive:  # on Windows, no relative path leads there
            return Path(whole).as_posix()
        return Path(os.path.relpath(whole, self._folder)).as_posix()

    def path_of(self, name: str) -> Path:
        return Path(os.path.normpath(Path(self._folder, name)))

    def as_written(self, output: Path) -> Section | None:
        """The section of a file that nobody has changed since a run wrote it, where its digest was kept."""
        versions = [each for each in self.versions(output) if each.digest]
        present = file_digest(output.read_bytes()) if versions and output.is_file() else None
        return next((each for each in reversed(versions) if each.digest == present), None)

    @contextmanager
    def writing(self, output: Path, section: Section) -> Iterator[None]:
        """Write the output inside this block."""
        name = self.name_of(output)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._locked(), self.path.open("a", encoding="utf-8", newline="\n") as stream:
            stream.write(("\n" if stream.tell() else _HEADING) + "".join(_lines(name, section)))
            stream.flush()
            os.fsync(stream.fileno())
        self._changed[name] = [*self._versions.get(name, []), section]  # either may be true if it fails
        yield
        self.put(output, section)

    def put(self, output: Path, section: Section | None) -> None:
        """Replace a section, or with None forget it."""
        name = self.name_of(output)
        self._changed[name] = self._versions[name] = [section] if section else []

    def tidy(self) -> None:
        """Other runs may be at work on other outputs, so their sections are read again."""
        if self._is_tidy and not self._changed:
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._locked():
            versions = _read(self.path)[0] | self._changed
            sections = [(name, each) for name in sorted(versions) for each in versions[name]]
            write_text(self.path, _HEADING + "".join(line for each in sections for line in _lines(*each)))
        self._changed, self._is_tidy = {}, True

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The lock is kept elsewhere, so that it is never committed or published."""
        from filelock import FileLock

        owner = digest(f"{self._folder}\0{os.path.expanduser('~')}", 16)  # noqa: PTH111
        with FileLock(Path(tempfile.gettempdir(), f"headwise-{owner}.lock")):
            yield


def drafts_in(path: Path, units: Sequence[Unit], translations: Sequence[Inline | None]) -> set[int]:
    """Which texts of a keyed translation no person vouches for: a model's, or made for another source."""
    known: dict[str, list[Record]] = {}
    for section in State.covering(path, path.parent).versions(path):
        for record in section.records:
            known.setdefault(record.id, []).append(record)
    return {
        number
        for number, (unit, text) in enumerate(zip(units, translations, strict=True))
        for record in known.get(digest(unit.id), ())
        if text is not None
        and (
            record.source != fingerprint(unit.source)
            or (record.origin != PERSON and record.targets == (fingerprint(text),))
        )
    }


def _lines(name: str, section: Section) -> Iterator[str]:
    facts = {key: value for key in _FACTS if (value := getattr(section, key))}
    yield f"\n{_json([name, facts])}\n"
    # Every update changes the seal. Its place changes too, so that two branches' seals do not conflict.
    sealed = (
        zlib.crc32(section.seal.encode()) % len(section.records) if section.seal and section.records else -1
    )
    for number, each in enumerate(section.records):
        if number == sealed:
            yield f"= {section.seal}\n"
        score = f"{each.score:.3f}" if each.score and abs(each.score) < 1e9 else ""
        flags = f" {_json(each.flags)}" if each.flags else ""
        targets = ",".join(each.targets) or "-"
        yield f"{each.id} {each.source} {targets} {each.origin}{score} {each.before}:{each.own}{flags}\n"
    # In order of their digests, two branches seldom add theirs at the same place.
    for shelved in sorted(section.shelved, key=lambda each: each[:2]):
        parts = [part if isinstance(part, str) else [part.role, part.text] for part in shelved.text]
        yield f"~ {shelved.source} {_json([shelved.id, *parts])}\n"


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return json.dumps(value) if re.search("[\ud800-\udfff]", text) else text  # as a file's name may hold


def _read(path: Path) -> tuple[dict[str, list[Section]], bool]:
    """Each output's versions, and whether the file is free of conflict markers."""
    try:
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return {}, True
    except OSError as error:
        raise HeadwiseError(f"Cannot read {path}: {error.strerror}.") from error
    text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    if (found := re.match(r"# headwise state (\d+)", text)) and int(found[1]) > _FORMAT_VERSION:
        raise HeadwiseError(f"{path} was written by a later version of headwise. Upgrade it.")
    sides = _sides([line.strip() for line in re.split("[\r\n]", text)])
    versions: dict[str, list[Section]] = {}
    for side in sides:
        for name, section in _sections(side):
            if section not in versions.setdefault(name, []):
                versions[name].append(section)
    return versions, len(sides) == 1


def _sides(lines: list[str]) -> list[list[str]]:
    """The file as each branch of a conflicted merge has it."""
    ours: list[str] = []
    theirs: list[str] = []
    receivers, has_markers = [ours, theirs], False
    by_marker = {"<" * 7: [ours], "|" * 7: [], "=" * 7: [theirs], ">" * 7: [ours, theirs]}
    for line in lines:
        if line[:7] in by_marker:
            receivers, has_markers = by_marker[line[:7]], True
        else:
            for side in receivers:
                side.append(line)
    return [ours, theirs] if has_markers else [ours]


def _sections(lines: list[str]) -> list[tuple[str, Section]]:
    sections, section = [], Section()
    for line in lines:
        with suppress(ValueError, TypeError, AttributeError, RecursionError):
            if found := _RECORD.fullmatch(line):
                name, source, targets, origin, score, before, own, flags = found.groups()
                marks = () if targets == "-" else tuple(targets.split(","))
                notes = {key: str(note) for key, note in json.loads(flags).items()} if flags else {}
                section.records.append(
                    Record(name, source, marks, origin, float(score or 0), before, own, notes)
                )
            elif line.startswith("["):
                section = Section()  # if this line is damaged, those after it belong to no output
                name, facts = json.loads(line)
                vars(section).update({key: str(facts[key]) for key in _FACTS if facts.get(key)})
                sections.append((str(name), section))
            elif line.startswith("= "):
                section.seal = line[2:]
            elif line.startswith("~ "):
                _, source, stored = line.split(" ", 2)
                name, *parts = json.loads(stored)
                section.shelved.append(Shelved(source, str(name), inline(map(_part, parts))))
    return sections


def _part(stored: Any) -> str | Tag:
    if isinstance(stored, str):
        return stored
    role, text = stored
    if role not in ("open", "close", "point", "word"):
        raise ValueError(role)
    return Tag(role, str(text))
