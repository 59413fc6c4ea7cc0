"""The languages that a model offers, and the tokens that ask it for a pair of them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from headwise.errors import HeadwiseError
from headwise.languages import closest_tag, serving


@dataclass(frozen=True)
class Marks:
    """The ids that name a language."""

    before: tuple[int, ...] = ()  # ahead of the source
    after: tuple[int, ...] = ()  # behind the source's end token
    forced: tuple[int, ...] = ()  # the first of the output

    def __add__(self, other: "Marks") -> "Marks":
        return Marks(self.before + other.before, self.after + other.after, self.forced + other.forced)


@dataclass(frozen=True)
class Route:
    """Any of `sources` goes into any of `targets`. An empty side is not stated, and takes any tag."""

    sources: dict[str, Marks] = field(default_factory=dict)
    targets: dict[str, Marks] = field(default_factory=dict)

    @classmethod
    def fixed(cls, source_lang: str | None, target_lang: str | None) -> "Route":
        """The one direction of a model that needs no telling."""
        return cls(*({tag: Marks()} if tag else {} for tag in (source_lang, target_lang)))

    def direction(self, source: str | None, target: str | None) -> "Direction":
        marks = self.sources.get(source or "", Marks()) + self.targets.get(target or "", Marks())
        return Direction(source, target, marks)

    def __str__(self) -> str:
        if len(self.sources) > 1 and self.sources.keys() == self.targets.keys():
            return f"between {', '.join(self.sources)}"
        return " → ".join(", ".join(side) or "(not stated)" for side in (self.sources, self.targets))


class Direction(NamedTuple):
    source_lang: str | None  # as the model spells them
    target_lang: str | None
    marks: Marks
    foreign: frozenset[int] = frozenset()  # ids that it writes only where a source or its terms have them


@dataclass(frozen=True)
class Languages:
    routes: tuple[Route, ...] = ()  # none if the model does not say that it translates
    default_target: str | None = None
    foreign: dict[str, tuple[int, ...]] = field(default_factory=dict)  # for each target, the others' own ids

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(tag for route in self.routes for tag in route.sources))

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(tag for route in self.routes for tag in route.targets))

    def fill(self, source_lang: str | None, target_lang: str | None) -> tuple[str | None, str | None]:
        """A side that is not given takes its only language, which then picks a table's columns."""
        only = [tags[0] if len(tags) == 1 else None for tags in (self.sources, self.targets)]
        return source_lang or only[0], target_lang or only[1]

    def __str__(self) -> str:
        return "; ".join(map(str, self.routes)) or "not stated"

    def choose(self, source_lang: str | None, target_lang: str | None, model: str) -> Direction:
        """A language may be left out where there is no choice. `model` is its name, for messages."""
        if not self.routes:
            if source_lang or target_lang:
                raise HeadwiseError(
                    f"{model} names no languages, so it cannot be asked for {target_lang or source_lang}. "
                    "Leave out --source-lang and --target-lang, and it is given the text as it stands."
                )
            return Direction(None, None, Marks())
        found = self.matching(source_lang, target_lang, model)
        flags = {
            "--source-lang": {direction.source_lang for direction in found},
            "--target-lang": {direction.target_lang for direction in found},
        }
        if missing := [flag for flag, tags in flags.items() if len(tags) > 1]:
            raise HeadwiseError(f"{model} needs {' and '.join(missing)}. It translates {self}.")
        return found[0]._replace(foreign=frozenset(self.foreign.get(found[0].target_lang or "", ())))

    def matching(self, source_lang: str | None, target_lang: str | None, model: str) -> list[Direction]:
        """Every direction that fits what is given. It is an error if none does."""
        found = [
            route.direction(source, target)
            for route in self.routes
            # A model that reads "zh" makes something of "zh-TW", but it would write the wrong script.
            for source in _candidates(source_lang, route.sources, closest_tag)
            for target in _candidates(target_lang or self.default_target, route.targets, serving)
        ]
        if not found:
            sides = ("from", source_lang), ("into", target_lang)
            asked = " ".join(f"{word} {tag}" for word, tag in sides if tag)
            raise HeadwiseError(
                f"{model} does not translate {asked}. It translates {self}. "
                "Check the language flags, and the languages that any files have."
            )
        return found


def _candidates(
    tag: str | None, offered: Collection[str], match: Callable[[str, Collection[str]], str | None]
) -> list[str | None]:
    if not offered:
        return [None]
    if not tag:
        return list(offered)
    found = tag if tag in offered else match(tag, offered)
    return [found] if found else []
