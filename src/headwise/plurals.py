"""The plural forms that a language has, by Unicode's rules or gettext's, and numbers that take each."""

import gettext
import re
from collections.abc import Callable, Hashable, Mapping
from difflib import SequenceMatcher
from functools import cache
from types import MappingProxyType
from typing import NamedTuple, TypeVar

from babel import Locale, UnknownLocaleError

Form = TypeVar("Form", bound=Hashable)

CATEGORIES = ("zero", "one", "two", "few", "many", "other")
DEFAULT_GETTEXT_RULE = "nplurals=2; plural=(n != 1);"  # what gettext assumes when it is told nothing

_NUMBERS = (*range(1, 201), 0, 1000, 1_000_000)  # the most natural examples first
_WORD_OR_VARIABLE = re.compile(r"[%$#]?\{+[^{}]*\}+|%\([^()]*\)\w|%[\w$.,]*[\w@]%?|[:$]\w+|\w+")
_GETTEXT_RULE = re.compile(r"nplurals\s*=\s*([1-9]|10)\s*;\s*plural\s*=([^;\n]+)")


class Wanted(NamedTuple):
    """A plural form that a translation needs."""

    basis: str  # the source's category whose text is translated for it
    number: int | None  # that takes it
    words: Mapping[str, str] = MappingProxyType({})  # to put in place of some of that text's


def locale_of(tag: str | None) -> Locale | None:
    """What Babel knows of the language, or failing that, of the language without its region."""
    spelling = (tag or "").replace("-", "_")
    for name in (spelling, spelling.partition("_")[0]):
        try:
            return Locale.parse(name)
        except (UnknownLocaleError, ValueError):
            continue
    return None


@cache
def categories_of(tag: str | None, ordinal: bool) -> dict[str, list[int]]:
    """Unicode's categories for a language, with numbers that take each. One for fractions alone has none."""
    if (locale := locale_of(tag)) is None:
        return {}
    rule = locale.ordinal_form if ordinal else locale.plural_form
    return {category: [] for category in (*rule.tags, "other")} | _numbers_by_form(rule)


def usual_gettext_rule(tag: str | None) -> str:
    """The value of a Plural-Forms header for this language."""
    from babel.messages.plurals import get_plural  # its package is slow to import

    locale = locale_of(tag)
    return get_plural(locale).plural_forms if locale else DEFAULT_GETTEXT_RULE


def gettext_forms(rule: str) -> list[list[int]] | None:
    """The numbers that take each form of the last Plural-Forms rule in this text, if it can be used."""
    try:
        size, expression = _GETTEXT_RULE.findall(rule)[-1]
        numbers = _numbers_by_form(gettext.c2py(expression.strip()))
    except (IndexError, ValueError, ArithmeticError, SyntaxError):
        return None
    forms = range(int(size))
    return [numbers.get(form, []) for form in forms] if set(numbers) <= set(forms) else None


def source_for(numbers: list[int], singular: str, plural: str) -> tuple[str, int | None]:
    """The text to translate for the form that these numbers take, and the number to translate it with.

    Russian's first form serves 21 too, so "One file" will not do for it. Japanese's only form serves all.
    """
    omitted = _variables(plural) - _variables(singular)
    is_singular = 1 in numbers and not {2, 5} <= set(numbers)
    if is_singular and (omitted == 0 or (omitted > 0 and numbers == [1])):
        return singular, 1
    if is_singular and (words := singular_words(singular, plural)):
        return with_words(plural, words), 1
    return plural, next((number for number in numbers if number != 1), 1 if numbers else None)


def singular_words(singular: str, plural: str) -> dict[str, str]:
    """What makes "%d hour ago" of "%d hours ago", given "An hour ago". Nothing, unless they are that alike.

    A model that is shown "0 hours" writes a plural, though in French this form also serves 1.
    """
    ours, theirs = _WORD_OR_VARIABLE.findall(singular), _WORD_OR_VARIABLE.findall(plural)
    extra = [index for index, word in enumerate(theirs) if not word.isalnum() and word not in ours]
    if len(extra) != 1 or len(theirs) - len(ours) not in (0, 1):
        return {}
    if len(ours) == len(theirs):
        del ours[extra[0]]
    del theirs[extra[0]]
    words = {
        many: one.lower() if many.islower() else one
        for one, many in zip(ours, theirs, strict=True)
        if one.lower() != many.lower()
    }
    is_inflected = any(many[:2].lower() == one[:2].lower() for many, one in words.items())
    is_plain = all((many + one).isalpha() and theirs.count(many) == 1 for many, one in words.items())
    return words if is_inflected and is_plain and len(words) <= 3 else {}


def with_words(text: str, words: Mapping[str, str]) -> str:
    return _WORD_OR_VARIABLE.sub(lambda found: words.get(found[0], found[0]), text) if words else text


def forms_of(
    texts: Mapping[str, str], language: str | None, ordinal: bool = False, has_own_zero: bool = False
) -> dict[str, Wanted]:
    """The forms that a language needs of a message, which has these texts by category, "other" among them.

    An unknown language gets the forms that there are. `has_own_zero` says that the program takes "zero" for
    0 in any language, as Apple's and Rails's do.
    """
    needed = categories_of(language, ordinal) or {
        category: categories_of("en", ordinal).get(category, []) for category in texts
    }
    forms = {}
    for category in CATEGORIES:
        numbers = needed.get(category)
        if category == "zero" and category in texts and (numbers == [0] or (has_own_zero and not numbers)):
            forms[category] = Wanted(category, 0)
        elif numbers is None:
            continue
        elif category == "one" and not ordinal:
            singular = texts.get("one", texts["other"])
            text, number = source_for(numbers, singular, texts["other"])
            if text == texts.get("one"):
                forms[category] = Wanted("one", number)
            else:
                words = {} if text == texts["other"] else singular_words(singular, texts["other"])
                forms[category] = Wanted("other", number, words)
        else:
            # Latvian's "zero" serves 10 and 20 too, so "No files" will not do for it.
            basis = category if category in texts and category != "zero" else "other"
            forms[category] = Wanted(basis, next((n for n in numbers if ordinal or n != 1), None))
    return forms


def are_plural_forms(singular: str, plural: str) -> bool:
    """Whether two texts read as one message for two numbers, as "%d day ago" and "%d days ago" do."""
    return singular != plural and SequenceMatcher(None, singular[:200], plural[:200]).ratio() >= 0.6


def _numbers_by_form(rule: Callable[[int], Form]) -> dict[Form, list[int]]:
    numbers: dict[Form, list[int]] = {}
    for number in _NUMBERS:
        numbers.setdefault(rule(number), []).append(number)
    return numbers


def _variables(text: str) -> int:
    return sum(map(text.count, ("%", "{", "$", ":count")))
