"""Cutting content into sentences or clauses, and into what lies between them."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex
import sentencex

from headwise.documents.flat import BREAK, CLOSE, MARKS, OPEN, POINT, WORD, Flat
from headwise.documents.inline import Inline
from headwise.languages import base_language

_SILENT = f"{OPEN}{CLOSE}{POINT}"
_LETTER = regex.compile(r"\p{L}")
_MAY_END_EARLY = regex.compile(r"[\p{Sentence_Terminal}…][^\p{L}]*+\p{L}")
_CLOSED = regex.compile(r"""(?<=[\p{Sentence_Terminal}…])["'\p{Pi}\p{Pf}\p{Pe}]+""")
_ENCLOSING = regex.compile(r"""["\p{Ps}\p{Pe}“”«»]|(?<!\w)['‘’]|['‘’](?!\w)""")
_VISIBLE = regex.compile(f"[^{_SILENT}]+")
_NEW_START = regex.compile(rf"(?<=\w{CLOSE}* ?){POINT}[{POINT}{CLOSE}]*+ ?(?={OPEN}*\p{{Lu}})")
_EMOJI = regex.compile(r"[\p{Extended_Pictographic}\p{Regional_Indicator}]|<br\b")
_TAG_RUN = regex.compile(f"[{_SILENT}]*")
_CORE = regex.compile(
    rf"(?P<lead>[{_SILENT}]*+)(?P<text>[^\s{_SILENT}](?:.*[^\s{_SILENT}])?)(?P<trail>[{_SILENT}]*)", regex.S
)
_STRETCH = regex.compile(f"[^{BREAK}]+")
_CLAUSE_END = regex.compile(
    rf"(?:[,;:،؛]|\s[-–—]|\p{{Sentence_Terminal}})[{CLOSE}\p{{Pf}}\"]*\s+|[、，；：。—]"
)
# Where a sentence may end, though the splitter saw an abbreviation or no capital. A title such as "Mr." or
# a number such as "3." is far more often in the middle of one.
DOUBTFUL_END = regex.compile(
    rf"""(?: (?<!\b(?:Mrs?|Ms|Dr|Prof|\d\d?))[\p{{Sentence_Terminal}}…] (?&closers) \s++
                (?=\W{{0,3}}[\p{{Lu}}\p{{Lo}}])
          | (?: (?<=\p{{L}}{{4}})\. | [!?…] ) (?&closers) \s++ (?=\p{{Ll}})
          | (?<=\p{{Ll}}{{2}})[.!?] (?=\p{{Lu}}\p{{Ll}})
          | [。！？] (?&closers) (?=\w) )
        (?(DEFINE)(?P<closers>["'\p{{Pi}}\p{{Pf}}\p{{Pe}}{CLOSE}]*+))""",
    regex.VERBOSE,
)
_WORD_END = regex.compile(r"\s+")
_CHARACTER = regex.compile(r"\X")
_NAME = "Name"  # what the splitter sees for a carried word; one letter would be taken for an initial
_AT_ONCE = 20_000  # characters; the splitter's time grows with the square of its input
_SHORTEST_CLAUSE = 8


class Part(NamedTuple):
    content: Inline
    is_prose: bool  # it has letters, and starts and ends with what the model should see


def sentences(content: Inline, language: str | None, whole: bool = False) -> list[Part]:
    """With `whole`, it is cut only at its layout, such as line breaks, and not at punctuation."""
    if len(content) == 1 and isinstance(content[0], str) and _is_bare_sentence(content[0]):
        return [Part(content, True)]
    flat = Flat(content)
    cuts = [0, len(flat.text)]
    for stretch in _STRETCH.finditer(flat.text):
        cuts += stretch.span()
        cuts += () if whole else [stretch.start() + cut for cut in _sentence_starts(stretch[0], language)]
    if flat.tags and not whole:  # people end a sentence with an emoji or a line break, and no full stop
        matches = _NEW_START.finditer(flat.text)
        cuts += [match.end() for match in matches if _EMOJI.match(flat.tags[match.start()].text)]
    return _parts(flat, cuts)


def at_doubtful_ends(sentence: Inline) -> list[Part]:
    flat = Flat(sentence)
    return _parts(flat, [0, *(match.end() for match in DOUBTFUL_END.finditer(flat.text)), len(flat.text)])


def clauses(sentence: Inline) -> list[Part]:
    flat, cuts = Flat(sentence), [0]
    for match in _CLAUSE_END.finditer(flat.text):
        if min(match.end() - cuts[-1], len(flat.text) - match.end()) >= _SHORTEST_CLAUSE:
            cuts.append(match.end())
    return _parts(flat, [*cuts, len(flat.text)])


def halves(sentence: Inline) -> list[Part]:
    """Cut near the middle: between clauses, or else words, or else characters."""
    flat = Flat(sentence)
    size = len(flat.text)
    for pattern in (_CLAUSE_END, _WORD_END, _CHARACTER):
        if cuts := [match.end() for match in pattern.finditer(flat.text) if 0.2 < match.end() / size < 0.8]:
            return _parts(flat, [0, min(cuts, key=lambda cut: abs(2 * cut - size)), size])
    return _parts(flat, [0, size // 2, size])


def _is_bare_sentence(text: str) -> bool:
    """Most texts are, and then there is nothing to cut or to trim."""
    return text[:1].isalpha() and text.isprintable() and text[-1] != " " and not _MAY_END_EARLY.search(text)


def _sentence_starts(text: str, language: str | None) -> Iterator[int]:
    if not _MAY_END_EARLY.search(text):
        return
    places = [
        place
        for run in _VISIBLE.finditer(text)
        for place in range(*run.span())
        for _ in (_NAME if text[place] == WORD else text[place])
    ]
    visible = "".join(_VISIBLE.findall(text)).replace(WORD, _NAME)
    # The splitter keeps a quotation whole, but a model would drop some of its sentences. So hide the marks.
    shown = _ENCLOSING.sub(" ", _CLOSED.sub(lambda closers: " " * len(closers[0]), visible))
    start = 0
    while start < len(shown):
        stretch = shown[start : start + _AT_ONCE]
        found = sentencex.get_sentence_boundaries(base_language(language or "en"), stretch)
        cuts = [start + sentence["start_index"] for sentence in found[1:]]
        for cut in cuts:
            begin = end = cut
            while begin and shown[begin - 1].isspace():
                begin -= 1
            while end < len(shown) and shown[end].isspace():
                end += 1
            gap = visible[begin:end]  # such as '." "'
            if end == len(shown) or (gap.strip() and not gap[0].isspace() and visible[end].islower()):
                continue  # "Stop!" she said.
            cut = end - len(regex.search(r"[\p{Ps}]*$" if " " not in gap else r"\S*$", gap)[0])
            yield _between_pairs(text, places[cut - 1] + 1)
        start = cuts[-1] if cuts and start + _AT_ONCE < len(shown) and cuts[-1] > start else start + _AT_ONCE


def _between_pairs(text: str, place: int) -> int:
    """In the run of tags that starts here, the first place where the fewest are open."""
    depths = _depths(_TAG_RUN.match(text, place)[0])
    return place + depths.index(min(depths))


def _depths(text: str) -> list[int]:
    return list(accumulate(((mark == OPEN) - (mark == CLOSE) for mark in text), initial=0))


def _parts(flat: Flat, cuts: list[int]) -> list[Part]:
    parts, done = list[Part](), 0
    for start, end in pairwise(sorted(set(cuts))):
        if _LETTER.search(flat.text, start, end):
            start, end = _core(flat.text, start, end)
            parts += Part(flat.between(done, start), False), Part(flat.between(start, end), True)
            done = end
    parts.append(Part(flat.between(done, len(flat.text)), False))
    return [part for part in parts if part.content]


def _core(text: str, start: int, end: int) -> tuple[int, int]:
    """The span without the space and tags at its edges. A tag stays if its partner is among the words."""
    match = _CORE.search(text, start, end)
    start, end = match.span("text")
    if match["lead"] or match["trail"]:
        depths = _depths("".join(regex.findall(f"[{MARKS}]", match["text"])))
        unopened, unclosed = -min(depths), depths[-1] - min(depths)
        while unopened and start > match.start():
            start -= 1
            unopened += (text[start] == CLOSE) - (text[start] == OPEN)
        while unclosed and end < match.end():
            unclosed += (text[end] == OPEN) - (text[end] == CLOSE)
            end += 1
    return start, end
