"""Whether a translation gives its source's days: dates in digits, and the names of months and weekdays."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from headwise.languages import LanguagePair
from headwise.plurals import locale_of
from headwise.translating.guards.text import words_in

_DATE = re.compile(r"(?<![\d./-])(\d{4}|\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d?)(?![./-]?\d)")
_FIELD = re.compile("d+|M+|y+")


class Date(NamedTuple):
    day: str  # each as it is written
    month: str
    year: str

    @property
    def is_possible(self) -> bool:
        return 0 < int(self.day) <= 31 and 0 < int(self.month) <= 12 and len(self.year) in (2, 4)

    @property
    def value(self) -> tuple[int, int, int]:
        return int(self.day), int(self.month), int(self.year) % 100


def repair_dates(source: str, target: str, languages: LanguagePair) -> str:
    """The translation with each date whose meaning is certain in the order of its own language."""
    pattern = _short_pattern(languages[1])
    certain = [dates[0] for _, dates in _dates(source, languages[0]) if len(dates) == 1]
    if not (certain and pattern):
        return target

    def rewritten(match: re.Match[str]) -> str:
        read_as = _values(_readings(match, languages[1]))
        parts = sorted(int(part) % 100 for part in match.group(1, 3, 4))
        same_parts = [date for date in certain if sorted(date.value) == parts]
        if len(same_parts) != 1:  # with both 3/4 and 4/3, nothing shows which this is
            return match[0]
        (date,) = same_parts
        if read_as == {date.value} and (len(match[1]) == 4 or _is_in_order(match, date, pattern)):
            return match[0]
        return _FIELD.sub(lambda field: date["dMy".index(field[0][0])], pattern)

    return _DATE.sub(rewritten, target)


def date_faults(source: str, target: str, languages: LanguagePair) -> Iterator[str]:
    """A note on each day that a reader of the translation may take for another."""
    for written, dates in _dates(source, languages[0]):
        translated = _dates(target, languages[1])
        if len(dates) > 1:
            if not any(theirs == dates for _, theirs in translated):
                yield f"“{written}” may have its day or its month first. Check which is meant."
        elif translated and not any(_values(theirs) == _values(dates) for _, theirs in translated):
            yield f"“{written}” became “{translated[0][0]}”, which may be read as another day."
    for kind in ("months", "days"):
        if ours := _named(source, languages[0], kind):
            theirs = _named(target, languages[1], kind)
            lost, gained = ours.keys() - theirs.keys(), theirs.keys() - ours.keys()
            if lost and gained:
                yield f"“{ours[min(lost)]}” became “{theirs[min(gained)]}”."


def _dates(text: str, language: str | None) -> list[tuple[str, list[Date]]]:
    """Each date in digits, with all that it may mean."""
    return [(match[0], dates) for match in _DATE.finditer(text) if (dates := _readings(match, language))]


def _readings(match: re.Match[str], language: str | None) -> list[Date]:
    first, mark, second, third = match.groups()
    pattern = _short_pattern(language)
    if 4 not in (len(first), len(third)) and mark not in f"/{pattern}":
        return []  # such as a version or a sort code
    by_order = {"dMy": Date(first, second, third), "Mdy": Date(second, first, third)}
    if len(first) == 4 or _order(pattern) == "yMd":
        by_order["yMd"] = Date(third, second, first)
    possible = {order: date for order, date in by_order.items() if date.is_possible and len(date.day) < 3}
    # Those who put the month first do not part it with full stops.
    usual = _order(pattern) or ("dMy" if mark == "." else "")
    if usual in possible:
        return [possible[usual]]
    return list({date.value: date for date in possible.values()}.values())


def _values(dates: list[Date]) -> set[tuple[int, int, int]]:
    return {date.value for date in dates}


def _is_in_order(match: re.Match[str], date: Date, pattern: str) -> bool:
    return int(match[1]) % 100 == date.value["dMy".index(_order(pattern)[0])]


def _order(pattern: str) -> str:
    return "".join(field[0] for field in _FIELD.findall(pattern))


@lru_cache(64)
def _short_pattern(language: str | None) -> str:
    """CLDR's, such as "dd.MM.yy". English has none until its country is known."""
    locale = locale_of(language)
    if locale is None or (locale.language == "en" and "-" not in (language or "")):
        return ""
    pattern = re.search("[dMy].*[dMy]", locale.date_formats["short"].pattern)
    return pattern[0] if pattern and sorted(_order(pattern[0])) == ["M", "d", "y"] else ""


def _named(text: str, language: str | None, kind: str) -> dict[int, str]:
    """The months or days that a text names, by their numbers."""
    names = _names(language, kind)
    return {number: word for word in words_in(text) if word in names for number in names[word]}


@lru_cache(64)
def _names(language: str | None, kind: str) -> dict[str, set[int]]:
    """In CLDR's own case, since "may" and "sun" are other words, or with a capital."""
    names: dict[str, set[int]] = {}
    for widths in getattr(locale_of(language), kind, {}).values():
        for width in ("wide", "abbreviated"):
            for number, name in widths[width].items():
                if len(name := name.rstrip(".")) > 2:
                    for spelling in (name, name.capitalize()):
                        names.setdefault(spelling, set()).add(number)
    return names
