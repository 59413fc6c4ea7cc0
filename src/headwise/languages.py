"""Languages: their tags, names and scripts, and which of several tags serves the one that was asked for.

langcodes takes a while to import, and most runs never need it, so each function imports it on use.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from langcodes import Language

LanguagePair: TypeAlias = tuple[str | None, str | None]  # source and target, where they are known

_TAG = re.compile(r"[a-z]{2,3}([-_][a-z]{4})?([-_]([a-z]{2}|\d{3}))?", re.IGNORECASE)
# Each is some language's code, but on a corpus it means something else.
_NOT_LANGUAGES = {"bin", "dev", "in", "new", "out", "raw", "ref", "src", "tgt", "tok", "trg", "txt", "val"}
# What translation models mean by some of their codes, where the standards say otherwise or nothing.
_SYNONYMS = {
    **{"no": "nb", "nor": "nb"},
    **{"pbt": "ps", "quy": "qu", "fuv": "ff"},  # the one variety of each that NLLB has
    **{"sat_beng": "sat", "kor_hang": "ko-Kore"},  # NLLB's Santali is in Ol Chiki, despite its name
    **{"ns": "nso"},  # M2M100
    **{"pob": "pt-BR", "jap": "ja", "zhs": "zh-Hans", "zht": "zh-Hant"},  # OPUS-MT
}
_DISTINCT_VARIETIES = {"tw", "fat"}  # CLDR folds Twi and Fanti into Akan, but models tell them apart
_RIGHT_TO_LEFT = {"Adlm", "Arab", "Hebr", "Nkoo", "Rohg", "Syrc", "Thaa"}


def language_of_tag(text: str) -> str | None:
    """The standard form of a tag such as "DE", "deu" or "pt_br"."""
    import langcodes

    if not _TAG.fullmatch(text) or text.lower() in _NOT_LANGUAGES or not langcodes.tag_is_valid(text):
        return None
    language = langcodes.Language.get(text)
    # Most strings of three letters are the code of some language, so those need more evidence.
    if language.language and (language.script or _is_widely_known(language)):
        return langcodes.standardize_tag(text)
    return None


def language_of_flag(flag: str | None) -> str | None:
    """A flag that is no known language stays as typed: it may be a column's name, or a rare language."""
    return (language_of_name(flag) or flag) if flag else None


@lru_cache(1024)
def standard_tag(text: str | None) -> str | None:
    """The standard form of what a file declares as its language, or else the text as it is."""
    import langcodes

    try:
        return langcodes.standardize_tag(text.strip()) if text and text.strip() else None
    except ValueError:
        return text


def language_of_name(text: str) -> str | None:
    """The tag for a tag, or for a name in any language: "German", "Deutsch", "Englisch (USA)"."""
    import langcodes

    if _TAG.fullmatch(text) and (tag := language_of_tag(text)):
        return tag
    name = text.partition("(")[0].strip()
    # The search accepts any text that starts with a name, and even short words name a language somewhere.
    if len(name.split()) > 2 or name.endswith((".", "!", "?")) or (name.isascii() and len(name) < 4):
        return None
    try:
        language = langcodes.find(name)
    except (LookupError, ValueError):
        return None
    return language.to_tag() if _is_widely_known(language) else None


@lru_cache(1024)
def plain_tag(tag: str | None) -> str | None:
    """The tag that people use for one of a model's: "de" for "deu_Latn", "zh" for "cmn". None if invalid."""
    if tag is None or (len(tag) == 2 and tag.islower() and tag != "ns"):  # of M2M100's own making
        return tag
    if (language := _parse(tag)) is None or not language.is_valid():
        return None
    usual_script = language.update_dict({"script": None}).maximize().script
    if language.script == usual_script and usual_script not in ("Hans", "Hant"):  # Chinese names either
        language = language.update_dict({"script": None})
    return language.to_tag()


def plain_tags(offered: Iterable[str]) -> dict[str, str]:
    """The plain tags for a model's own, each with the one that serves it. Several may mean the same."""
    offers = list(offered)
    return {tag: closest_tag(tag, offers) or offer for offer in offers if (tag := plain_tag(offer))}


@lru_cache(1024)
def base_language(tag: str) -> str:
    """The first part of a tag, in lower case: "pt" for "pt-BR" and "PT_br"."""
    return re.split("[-_]", tag)[0].lower()


@lru_cache(1024)
def language_name(tag: str) -> str:
    """In English: "Portuguese (Brazil)"."""
    import langcodes

    return langcodes.Language.get(tag).display_name()


@lru_cache(1024)
def likely_subtags(tag: str) -> tuple[str, str, str] | None:
    """The language, script and region that a tag most likely means, or None if it is no valid tag."""
    import langcodes

    if not langcodes.tag_is_valid(tag):
        return None
    likely = langcodes.Language.get(tag).maximize()
    return likely.language or "und", likely.script or "", likely.territory or ""


def is_right_to_left(tag: str) -> bool:
    likely = likely_subtags(tag)
    return likely is not None and likely[1] in _RIGHT_TO_LEFT


def agree(first: str | None, second: str | None) -> bool:
    """Whether two tags can mean one language: "pt" agrees with "pt-BR", and an unknown with any."""
    if not first or not second:
        return True
    ours, theirs = first.lower().split("-"), second.lower().split("-")
    return ours[0] == theirs[0] and (set(ours) <= set(theirs) or set(theirs) <= set(ours))


def closest_tag(tag: str, offered: Iterable[str]) -> str | None:
    """The offer that best serves `tag`: "deu_Latn" for "de", "zho_Hant" for "zh-TW", "pt" for "pt-BR".

    It is never another language, nor another script or region where both tags name one.
    """
    offers = list(offered)
    if tag in offers and _TAG.fullmatch(tag):  # which spares most runs the import of langcodes
        return tag
    if (wanted := _parse(tag)) is None:
        return None
    likely, merits = wanted.maximize(), {}
    for offer in offers:
        language = _parse(offer)
        if language is None or _macrolanguage(language) != _macrolanguage(wanted):
            continue
        if any(
            ours and theirs and ours != theirs
            for ours, theirs in zip(_details(wanted), _details(language), strict=True)
        ):
            continue
        script, region = _details(language.maximize())
        merits[offer] = (  # most important first
            offer == tag,
            language.language == wanted.language,
            script == likely.script,
            language.territory == wanted.territory,
            language.script is not None,  # a model with "cmn" beside "cmn_Hans" writes either script for it
            region == likely.territory,
            _is_own_code(base_language(offer), wanted),
        )
    return max(merits, key=merits.__getitem__, default=None)


def serving(tag: str, offered: Iterable[str], any_region: bool = False) -> str | None:
    """`closest_tag`, but never in a script that `tag` rules out, as "zh-Hans" does that of "zh-TW"."""
    offers = list(offered)
    if tag in offers or (wanted := _parse(tag)) is None:
        return next((offer for offer in offers if offer.lower() == tag.lower()), None)
    script = wanted.maximize().script
    if any(_details(wanted)):
        offers = [offer for offer in offers if (found := _parse(offer)) and found.maximize().script == script]
    return closest_tag(tag, offers) or (
        closest_tag(f"{wanted.language}-{script}", offers) if any_region else None
    )


@lru_cache(4096)
def _parse(tag: str) -> "Language | None":
    import langcodes

    code = tag.lower().replace("-", "_")
    first, *rest = code.split("_")
    try:
        language = langcodes.Language.get(
            _SYNONYMS.get(code) or "-".join([_SYNONYMS.get(first, first), *rest])
        )
    except ValueError:
        return None
    return language if language.language in _DISTINCT_VARIETIES else language.prefer_macrolanguage()


def _macrolanguage(language: "Language") -> str | None:
    return language.prefer_macrolanguage().language


def _is_own_code(code: str, language: "Language") -> bool:
    """Whether it is the language's code of two or three letters, as "ron" is Romanian's and "mol" is not."""
    try:
        return code in (language.language, language.to_alpha3())
    except LookupError:
        return False


def _details(language: "Language") -> tuple[str | None, str | None]:
    return language.script, language.territory


def _is_widely_known(language: "Language") -> bool:
    code = language.language or ""
    return len(code) == 2 or language.make(language=code).speaking_population() > 0
