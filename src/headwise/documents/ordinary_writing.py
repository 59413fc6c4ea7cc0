"""What ordinary writing looks like, in any language, and the runs of a text that are something else.

The grammar does not list the syntaxes that programs use. It says where people put each mark when they
write for other people. A mark that stands anywhere else, as the colon of ":name" or the underscore of
"file_name" does, shows that a program will read the run of characters round it.
"""

from collections.abc import Iterator

import regex

from headwise.documents.flat import BREAK, CLOSE, OPEN, POINT, WORD

# No space parts these from code: Korean joins its particles to it, and the others put none between words.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Line_Break=Complex_Context}ーｰـ"

_SILENT = OPEN + CLOSE + POINT + BREAK  # tags that the model does not see
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}\p{{Cf}}]--[{UNSPACED}]]"  # or digit
_PART = rf"[\p{{L}}\p{{M}}\p{{N}}\p{{Cf}}{WORD}]"  # of a word, which a variable may be
_OPENERS = r"""(\["'“‘„‚«»‹¿¡"""
_IN_RUN = rf"[^\s{_SILENT}{UNSPACED}—–…“”„«»\u3000-\u303f\uff01-\uff65،؛؟।]"
_START = rf"(?<=(?:^|[\s{OPEN}{BREAK}(\[])[{_OPENERS}]{{0,2}})"  # where a word starts
_END = rf"(?!{_PART})"
_LONE_SIGN = rf"(?<![^\s{_SILENT}{UNSPACED}(])[-+=<>&/\#@%$~](?![^\s{_SILENT}{UNSPACED}.,:)])"
_ENDING = r"(?:[aeinorst]|(?<=u.)x|[\p{Ll}--\p{ASCII}]){1,5}"  # as in "file(s)" and "Kunde(n)"

# Words that have no odd mark, and are still not writing
_IDENTIFIER = r"""(?a:
      (?!bh)[a-z]{2,}+[A-Z][a-z] | (?:[A-Z][a-z]++){3}  # but not iPhone, YouTube or Irish bhFrainc
    | (?:[A-Za-z]++\d++){3} | (?:\d++[A-Za-z]++){3} | 0x[\dA-Fa-f] | [A-Za-z\d]{50}  # hashes and keys
    | [\dA-Fa-f]{8}-[\dA-Fa-f]{4}- | \d*+X{5}
    | (?:YYYY|yyyy|MMM|EEE|ddd|(?:YY|MM|DD|dd|HH|hh|mm)[-/:.](?:YY|yy|MM|mm|DD|dd|ss))  # a date's pattern
    | (?:src|usr|etc|lib|bin|dist|node|tests|config|application|text|image)/
        (?:[a-z]++/|(?:html|plain|json|xml|pdf|png|jpeg|css|csv|main|bin|lib)\b)
    | (?:[a-z]++/){3}(?<![a-z]{2}(?:ing|ed)/)
    | (?!\d{1,3}(?:\.\d{3})++(?!\.?\d)|\d\d?\.\d\d?\.\d{4}\b|\d\d\.\d\d\.\d\d\b)
        v?\d++\.\d++\.\d  # a version, unless it reads as thousands or a date
)"""
# Most of a text is words that can be no identifier. Taking these first is several times as fast.
_PLAIN_WORDS = r"(?:(?!ddd|yyyy)[A-Za-z][a-z]{0,40}+[ ])++"
# The places where each mark is ordinary
_FULL_STOP = rf"""
      \.{{2,}}+(?![/\\]) | \.(?![A-Za-z\d])(?!(?<={_START}.){WORD})
    | (?<!\p{{L}})\.(?=\d) | (?<=\d)\.(?=\p{{Lu}})
    | (?<=(?<!\p{{L}})\p{{L}}{{1,2}})\.(?=\p{{L}}\b|\p{{Ll}}{{1,2}}\.)  # e.g., p.ex.
    | (?<=(?<!\p{{L}})\p{{Lu}}\p{{Ll}}{{0,3}})\.(?=[\p{{Lu}}\d])  # U.S., St.Louis, No.1
    | (?<=(?<![\w.])\p{{Ll}}{{3,30}}|[\p{{L}}--\p{{ASCII}}])\.(?=\p{{Lu}}\p{{Ll}}*+[ ,])  # a space is missing
    | (?<=\p{{Ll}}{{3}})\.(?=e\b)  # French: abonné.e
"""
_COLON = rf"""
      :(?![A-Za-z\d:]) (?!(?<={_START}:)\p{{L}})
    | (?<={_PART}|\))(?<!\b[a-z]{{3,30}}):(?=\d)  # 12:15, but not localhost:8080
    | (?<=(?:\p{{Lu}}\p{{Ll}}{{1,30}}|{WORD})):(?=\p{{Lu}}\p{{Ll}}*+\s)  # the space was left out
    | (?<=[\p{{Lu}}\d{WORD}{CLOSE}]|\b[cks]):(?=\p{{Ll}}{{1,4}}\b)  # Finnish and Swedish endings: EU:n
    | (?<=\p{{L}}):(?=(?:s[st][aä]|l[lt][aäe]|ksi)\b)
    | (?<=\p{{Ll}})[:*_](?=in(?:nen)?\b|innen\p{{Ll}})(?<=\p{{Lu}}\p{{Ll}}{{2,40}}.)  # Nutzer:innen
"""
_HYPHEN = rf"""
      (?!{_START}|(?<=[{UNSPACED}，：（「]))-++ | -++(?![A-Za-z])
    | (?<=\b(?:und|oder|bzw\.|sowie|en|of|och|og|eller|ja|tai)[ ])-(?=\p{{Ll}}{{3}})  # Haustür und -fenster
    | -(?=\p{{Ll}}{{10}}) | --?(?=[a-z]*+[{_LETTER}--\p{{ASCII}}])
    | (?<=^|[.!?{BREAK}][ ]?)-(?=\p{{Lu}}[\p{{Ll}}' ])  # a line of dialogue
"""
_BRACKET = rf"""
      [)\]]
    | (?<![A-Za-z\d_(])\((?![()]|[*\#%:@|~^!=]\s)
    | (?<=\p{{L}}{{2}})(?:\({_ENDING}\)|\[{_ENDING}\]) | (?<=\b\p{{Lu}}\p{{Ll}}{{1,30}}|\d)\((?!\))
    | (?<=\p{{L}}{{2}})\((?={WORD})
    | (?<![A-Za-z\d_\[])\[(?=[\p{{L}}\p{{N}}\p{{Sc}}"'“.…{WORD}{OPEN}])
        (?![A-Z][A-Z\d -]{{2,40}}\]|[A-Za-z]++[_:=.]\w
           |[a-z -]{{0,20}}(?:name|count|number|date|time|user|email|link|url|amount|file|value)\])
    | \[(?=[ ]["“]?[ ]?\p{{L}}++[ ]\p{{L}})
    | \[(?=[1-9]\d{{0,2}}\])  # a citation
"""
_SIGN = rf"""
      {_LONE_SIGN}
    | \$(?=[ ]?[\d{WORD}]|\.\d) | (?<=\d[kKMB]?|{WORD}|\b[A-Z]{{1,3}})\${_END}
    | (?<=[\d{WORD}{CLOSE}])%  | (?<=\d[ \xa0\u202f])%{_END}
    | (?<!{_LETTER})[-+~<>\#](?=\p{{Sc}}?[1-9{WORD}]\d*+(?![a-f]\d)|0(?!\w)) | \+/-
    | (?<={_PART}|[%)])\+\+?{_END} | (?<=\d)\+(?=\d) | (?<=\b[A-G])\#{_END}  # 18+, C++, C#
    | (?<=\b\p{{Lu}}\p{{L}}{{0,20}})&(?=\p{{Lu}})  # AT&T
    | (?<={_PART}|[\p{{Sc}}%){CLOSE}]|\w["”]|\p{{L}}\.)/(?={_PART}|[\p{{Sc}}{OPEN}]) | (?<=\bw)/
    | (?<=\p{{L}})`(?=\p{{Ll}}{{1,2}}\b)  # typed for an apostrophe
    | {_START}`(?=\p{{Lu}}\p{{Ll}}|\p{{L}}++[ ]\p{{L}})  # or for an opening quote
"""
# Programs keep to ASCII, so other marks are ordinary unless they are wrapped round a name: ⟦name⟧, §name§.
_OTHER_MARK = r"""
    (?![⟦-⟯⦃-⦘]|§[a-z]|(?P<mark>[^\p{Quotation_Mark}\p{Pd}·´])[a-z_]{2,40}+(?P=mark))[[\p{P}\p{S}]--\p{ASCII}]
"""
_ORDINARY = regex.compile(
    rf"""(?:
          {_PLAIN_WORDS} | (?!{_IDENTIFIER}){_LETTER}++ | [\s,;"'{_SILENT}{WORD}{UNSPACED}]++
        | [!?]++(?![a-z\d]|(?<={_START}.)[A-Z])
        | {_FULL_STOP} | {_HYPHEN} | {_COLON} | {_BRACKET} | {_SIGN} | {_OTHER_MARK}
    )*+""",
    regex.VERBOSE | regex.V1,
)

_RUN_BEFORE = regex.compile(f"{_IN_RUN}*+", regex.REVERSE)
# A web address may go on in Korean or Thai.
_RUN = regex.compile(rf"(?s:.)(?:{_IN_RUN}|(?<=[/=_#@])[\p{{Hangul}}\p{{Thai}}]++)*+")
_RUN_AFTER = regex.compile(f"{_IN_RUN}*+")
_LEADING = regex.compile(rf"(?:[{_OPENERS},;]|\.{{3}})*+")
_HAS_LETTER = regex.compile(rf"[\p{{L}}\p{{N}}{WORD}]")
_ENCLOSER = regex.compile(rf"""[][(){{}}<>⟦⟧"{OPEN}{CLOSE}{BREAK}]""")
_ASSIGNED = regex.compile(r"(?<=\w=)")
_LESS_THAN = regex.compile(r"(?<![<$@])<(?![<#@$\[])")
_OPENER_OF = {")": "(", "]": "[", "}": "{", ">": "<", "⟧": "⟦", CLOSE: OPEN}
_FURTHEST_CLOSER = 300  # characters


def foreign_runs(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each run that is not ordinary writing, without the sentence's punctuation.

    `text` shows its tags as `Flat` does. A run ends at white space, unless it has opened a bracket.
    """
    done = end = 0
    while (odd := _ORDINARY.match(text, end).end()) < len(text):
        start = _RUN_BEFORE.match(text, done, odd).start()
        end = _RUN.match(text, odd).end()
        is_a_drawing = text[start] == "(" and text[start:end].rstrip(".,!?").endswith(")")  # such as (^_^)
        if not is_a_drawing or _HAS_LETTER.search(text, start, end):
            start = _LEADING.match(text, start, odd).end()
        end = _with_closers(text, start, end)
        done = end = _without_punctuation(text, start, end, odd + 1)
        yield start, end


def _with_closers(text: str, start: int, end: int) -> int:
    """Where a run ends if it takes in what its brackets and quotes hold, as in `[[ a ]]` and `f(a, b)`."""
    opened: list[str] = []
    reach = end
    for found in _ENCLOSER.finditer(text, start, end + _FURTHEST_CLOSER):
        mark = found[0]
        if found.start() >= reach and not opened:
            break
        if opened and opened[-1] == _OPENER_OF.get(mark, '"' if mark == '"' else None):
            opened.pop()
            if not opened and found.start() >= reach:
                reach = _RUN_AFTER.match(text, found.end()).end()
        elif mark in (CLOSE, BREAK):
            break
        elif mark == '"':
            opened += [mark] if _ASSIGNED.match(text, found.start()) else []
        elif mark in _OPENER_OF.values() and not _LESS_THAN.match(text, found.start()):
            opened.append(mark)
    return reach


def _without_punctuation(text: str, start: int, end: int, earliest: int) -> int:
    """Where a run ends without the marks that belong to the sentence round it."""
    run = text[start:end]
    unopened = {closer: run.count(closer) - run.count(_OPENER_OF[closer]) for closer in ")]"}
    unopened |= {quote: run.count(quote) % 2 for quote in "\"'"}
    while end > earliest:
        mark = text[end - 1]
        if text.endswith(("'s", "’s"), earliest, end) and unopened["'"] == (text[end - 2] == "'"):
            end, unopened["'"] = end - 2, 0
        elif unopened.get(mark, 0) > 0:
            end, unopened[mark] = end - 1, unopened[mark] - 1
        elif mark in ".,;’›" or (mark in ":!?" and mark != run[0]):  # :smile: and !name! keep theirs
            end -= 1
        else:
            break
    return end
