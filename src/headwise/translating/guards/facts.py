"""Whether a translation has its source's quantities, and repairs where the right one is certain."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import pairwise, product
from typing import TypeAlias

from headwise.languages import LanguagePair
from headwise.translating.guards.dates import date_faults, repair_dates
from headwise.translating.guards.notation import Meanings, folded, is_money, notation_of
from headwise.translating.guards.quantities import DIGITS, Quantity, Reading
from headwise.translating.guards.text import words_in

_Edit: TypeAlias = tuple[int, int, str]  # a span of the translation, and what replaces it

_CLAUSE_END = re.compile(r"[.,;:!?)]*$|[.,;:!?)] ")
_PERCENT = frozenset({"concentr-percent"})
_SEPARATED = re.compile(r"\d*(?:[.,' ]\d+)+")
_DASHES = ("-", "–")
# What comes before a number that names something: "version 2.5", "see Python 3.11"
_LABEL = re.compile(r"(?i:\b(?:v|version|release|section|chapter|figure|table|step) ?)$|[a-z] [A-Z]\w+ $")
_MOST_NOTED = 3


def repair_quantities(source: str, target: str, languages: LanguagePair) -> str:
    """The translation with its own notation, the source's currencies, and the right half of the day."""
    if not DIGITS.search(source):
        return target
    target = repair_dates(source, target, languages)
    for repairs in (_Comparison.number_repairs, _Comparison.unit_repairs):
        for start, end, text in sorted(repairs(_compare(source, target, languages)), reverse=True):
            target = target[:start] + text + target[end:]
    return target


def quantity_fault(
    source: str, target: str, languages: LanguagePair, ignored: Collection[str] = ()
) -> str | None:
    """A note on each quantity that is changed, missing or new. Numbers that are `ignored` may come and go."""
    number_words = notation_of(languages[0]).number_words.first_words
    has_numbers = DIGITS.search(source + target) or not number_words.isdisjoint(words_in(folded(source)))
    notes = list(_compare(source, target, languages).notes(ignored)) if has_numbers else []
    notes = notes or [*date_faults(source, target, languages), *_swapped_units(source, target, languages)]
    return " ".join(list(dict.fromkeys(notes))[:_MOST_NOTED]) or None


def _swapped_units(source: str, target: str, languages: LanguagePair) -> Iterator[str]:
    """A unit needs no number to be wrong, as when "a few feet" become "ein paar Meter"."""
    if not (ours := notation_of(languages[0]).measures_in(source)):
        return
    theirs = notation_of(languages[1]).measures_in(target)
    lost, gained = (
        {word: meanings for word, meanings in side.items() if all(map(meanings.isdisjoint, other.values()))}
        for side, other in ((ours, theirs), (theirs, ours))
    )
    for old, new in product(lost, gained):
        if _dimensions(lost[old]) & _dimensions(gained[new]):
            yield f"“{old}” became “{new}”."


def _dimensions(meanings: Meanings) -> set[str]:
    return {"money" if meaning.isupper() else meaning.partition("-")[0] for meaning in meanings}


class _Comparison:
    """The quantities of the two sides: the pairs that have one value, and those that are left over."""

    def __init__(self, source: Reading, target: Reading) -> None:
        self.source, self.target = source, target
        self.pairs: list[tuple[Quantity, Quantity]] = []
        self.missing, self.new = list(source.quantities), list(target.quantities)
        # The likeliest partners choose first, since "5 km for $5" has one value twice.
        for least_likeness in (3, 2, 1, 0):
            for ours in sorted(self.missing, key=lambda each: each.is_spelled):
                for theirs in self.new:
                    if ours.values & theirs.values and _likeness(ours, theirs) >= least_likeness:
                        self.pairs.append((ours, theirs))
                        self.missing.remove(ours)
                        self.new.remove(theirs)
                        break

    def number_repairs(self) -> Iterator[_Edit]:
        for ours, theirs in self.pairs:
            # With no unit, "2.5" may be a version or a section, which keeps its point.
            is_amount = ours.is_scaled or (ours.unit and ours.unit.is_certain)
            if is_amount and not theirs.is_standard:
                yield from self._with_separators(ours, theirs)
            elif (
                not is_amount
                and self._is_label(ours)
                and theirs.number != ours.number
                and not theirs.is_spelled
            ):
                yield theirs.start, theirs.end, ours.number
        free = [each for each in self.new if not each.is_spelled]
        for ours in self.missing:
            for theirs in free:
                if edits := [*self._with_separators(ours, theirs)] or [*self._with_hour(ours, theirs)]:
                    yield from edits
                    free.remove(theirs)
                    break

    def _is_label(self, ours: Quantity) -> bool:
        is_dotted = re.fullmatch(r"\d+\.\d\d?", ours.number) and not ours.half_of_day
        return bool(is_dotted and _LABEL.search(self.source.text, max(ours.start - 30, 0), ours.start))

    def _with_separators(self, ours: Quantity, theirs: Quantity) -> Iterator[_Edit]:
        """For a number that has the source's digits, parted at the same places."""
        source, target = self.source.notation, self.target.notation
        if not (source.decimal and target.decimal and target.group and ours.values and ours.is_standard):
            return
        is_plain = _SEPARATED.fullmatch(ours.number) and _SEPARATED.fullmatch(theirs.number)
        if is_plain and not ours.half_of_day and DIGITS.findall(ours.number) == DIGITS.findall(theirs.number):
            marks = dict.fromkeys(".,' ", target.group) | {source.decimal: target.decimal}
            number = "".join(marks.get(character, character) for character in ours.number)
            yield theirs.start, theirs.end, number if number[0].isdigit() else f"0{number}"

    def _with_hour(self, ours: Quantity, theirs: Quantity) -> Iterator[_Edit]:
        """For "7 pm" that became a bare 7, where clocks count to 24."""
        if not ours.half_of_day or theirs.half_of_day or self.target.hours:
            return
        # In "7 to 9 pm" the first hour would be left behind.
        ends_range = any(
            0 < ours.start - each.end < 7 and not each.half_of_day for each in self.source.quantities
        )
        time = min(ours.values)
        is_same_on_a_dial = any(value < 24 and value % 12 == time % 12 for value in theirs.values)
        if is_same_on_a_dial and self.target.notation.has_24_hours and not ends_range:
            hour = DIGITS.findall(theirs.number)[0]
            yield theirs.start, theirs.start + len(hour), str(int(time))

    def unit_repairs(self) -> Iterator[_Edit]:
        """A symbol means the same in every language, so the source's can be put back."""
        for ours, theirs in self.pairs:
            if not ours.unit or theirs.is_spelled or not self._is_unit_changed(ours, theirs):
                continue
            symbol = self.source.text[ours.unit.start : ours.unit.end]
            if not (is_money(ours.meanings) or ours.meanings == _PERCENT) or symbol[-1].isalpha():
                continue
            if theirs.unit and is_money(ours.meanings) and is_money(theirs.meanings):
                if theirs.unit.start < theirs.start or theirs.is_scaled:
                    yield theirs.unit.start, theirs.unit.end, symbol
                else:
                    yield theirs.end, theirs.unit.end, f" {symbol}"
            elif not theirs.unit and _CLAUSE_END.match(self.target.text, theirs.span[1]):
                yield theirs.span[1], theirs.span[1], f" {symbol}"

    def notes(self, ignored: Collection[str]) -> Iterator[str]:
        for ours, theirs in self.pairs:
            if self._is_sign_changed(ours, theirs) or self._is_unit_changed(ours, theirs):
                yield f"{self.source.quote(ours, True)} became {self.target.quote(theirs, True)}."
        yield from self._reversed_ranges()
        if not (self.missing or self.new):
            return
        missing = [each for each in self.missing if each.number not in ignored]
        missing, new = _without_regrouped(missing, [each for each in self.new if each.number not in ignored])
        missing = [each for each in missing if not _is_said_otherwise(each, self.target, self.new)]
        new = [each for each in new if not _is_said_otherwise(each, self.source, self.missing)]
        # A year that is now accounted for may have hidden that the rest agree.
        missing, new = _without_regrouped(missing, new)
        if not missing:  # some languages write their indefinite article as 1
            new = [each for each in new if each.number != "1"]
        # Words such as "both" and "a dozen" come and go, so a number word counts only beside another fault.
        if all(each.is_spelled for each in missing + new) and not (missing and new):
            return
        lost, gained = ", ".join(map(self.source.quote, missing)), ", ".join(map(self.target.quote, new))
        if lost and gained:
            yield f"{lost} became {gained}."
        else:
            yield f"The translation lacks {lost}." if lost else f"The source does not have {gained}."

    def _is_sign_changed(self, ours: Quantity, theirs: Quantity) -> bool:
        return not (
            self.source.may_have_sign(ours, theirs.sign) or self.target.may_have_sign(theirs, ours.sign)
        )

    def _is_unit_changed(self, ours: Quantity, theirs: Quantity) -> bool:
        if not ours.meanings.isdisjoint(theirs.meanings):
            # A dollar that no longer names its country is taken for the American one.
            return "USD" in theirs.meanings - ours.meanings and len(ours.meanings) == 1
        sides = (ours, self.target, theirs), (theirs, self.source, ours)
        for quantity, other_text, partner in sides:
            if not quantity.unit or not quantity.unit.is_certain or other_text.mentions(quantity.meanings):
                continue
            # A span of time has many wordings ("aged 5", "5-year-old"), so only a rival unit counts.
            is_time = any(meaning.startswith("duration") for meaning in quantity.meanings)
            has_rival = partner.unit and partner.unit.is_certain
            if has_rival or not (is_time or ours.is_spelled or theirs.is_spelled):
                return True
        return bool(ours.unit and theirs.unit and ours.unit.is_certain and theirs.unit.is_certain)

    def _reversed_ranges(self) -> Iterator[str]:
        partners, source, target = dict(self.pairs), self.source.text, self.target.text
        for low, high in pairwise(self.source.quantities):
            if source[low.end : high.start] in _DASHES and low in partners and high in partners:
                first, last = partners[high], partners[low]
                if target[first.end : last.start] in _DASHES and low.values != high.values:
                    yield f"“{source[low.start : high.end]}” became “{target[first.start : last.end]}”."


@lru_cache(16)  # a translation that needs no repair is compared once
def _compare(source: str, target: str, languages: LanguagePair) -> _Comparison:
    ours, theirs, english = map(notation_of, (*languages, "en"))  # everyone borrows "km/h" and "MB"
    return _Comparison(Reading(source, ours, english), Reading(target, theirs, ours, english))


def _likeness(ours: Quantity, theirs: Quantity) -> int:
    has_same_unit = ours.meanings == theirs.meanings or not ours.meanings.isdisjoint(theirs.meanings)
    return 2 * (ours.is_spelled == theirs.is_spelled) + (has_same_unit and ours.sign == theirs.sign)


def _without_regrouped(missing: list[Quantity], new: list[Quantity]) -> tuple[list[Quantity], list[Quantity]]:
    """Dates, versions and scores are not single numbers, so it is enough that they have the same parts."""
    ours, theirs = (
        [each for each in side if not (each.is_spelled or each.is_scaled or each.half_of_day)]
        for side in (missing, new)
    )
    parts = [Counter(part for each in side for part in each.digit_groups) for side in (ours, theirs)]
    is_misread = len(ours) == len(theirs) and all(each.values for each in ours)
    has_parts = any(not each.values or ":" in each.number or " " in each.number for each in ours + theirs)
    if parts[0] != parts[1] or is_misread or not has_parts:
        return missing, new
    return [each for each in missing if each not in ours], [each for each in new if each not in theirs]


def _is_said_otherwise(quantity: Quantity, other: Reading, left_over: list[Quantity]) -> bool:
    """Whether the `other` text has it as a word, or as a year with or without its century."""
    if (1 in quantity.values or 0 in quantity.values) and (
        quantity.is_spelled or other.mentions(quantity.meanings)
    ):
        return True  # "1 day" is "a day"
    if any(other.notation.spells(value, other.folded) for value in quantity.values):
        return True
    values = product(quantity.values, (value for each in left_over for value in each.values))
    return any(1900 <= year < 2100 and year % 100 == short for short, year in map(sorted, values))
