"""Finding what a string spells that is not prose: placeholders, markup, addresses, code, emoji and layout."""

import html
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache

import regex

from headwise.documents.flat import CLOSE, MARKS, OPEN, WORD, Flat, found, restored, rewrite
from headwise.documents.inline import Inline, Tag, inline, tags_of

_CONVERSION = r"(?:\d+|\*(?:\d+\$)?)?(?:\.(?:\d+|\*(?:\d+\$)?))?(?:hh|ll|[hlLqjzt])?"
_KEY = r"(?:\d+\$|\([\w. -]+\)|<\w+>)"
# In prose, "50%ig" and "5% sure" are not conversions. In what is known to be a format string, they are.
_PRINTF = rf"(?:(?<!\d)%|%(?=[sd]|{_KEY})){_KEY}?[-+#0']*+{_CONVERSION}(?:[diouxXeEfFgGcsrpvq@]|<PRI\w+>)"
_STRICT_PRINTF = rf"%{_KEY}?[-+ #0']*+{_CONVERSION}(?:[A-Za-z@]|<PRI\w+>)"
_IN = f"[^{MARKS}]"  # nothing that we find may hold a format's tag
_ATTRIBUTES = rf"""(?:"[^"{MARKS}]{{0,2000}}"|'[^'{MARKS}]{{0,2000}}'|[^<>{MARKS}]){{0,2000}}+"""
_BRACES = ""
for _ in range(4):  # as deep as they may nest
    _BRACES = rf"\{{(?:[^{{}}\n{MARKS}]++{_BRACES and '|' + _BRACES})*+\}}"
_ESC = r"(?:\x1b|\\(?:033|e|x1[bB]|u001[bB]))"  # a terminal's, or as source code spells it
_ESCAPE = rf"{_ESC}(?:\(B{_ESC})?\["  # `tput sgr0` first resets the character set
_TERMINAL = rf"{_ESCAPE}[\d;:?]{{0,40}}[A-Za-z]"  # its last letter is no part of the next word
_RESET = "(?:00?|2[2-9]|[34]9)?m"

# A program would break if one of these were lost. Every repeat is bounded, so that time stays linear.
_SYNTAX = rf"""
    (?P<control> \{{%{_IN}{{0,500}}?%\}} | \{{\#{_IN}{{0,500}}?\#\}} | <%(?![=-]){_IN}{{0,500}}?%>
        | \{{\{{[~\s-]*(?:[\#/^!]|else\b|end\b|if\s|range\s){_IN}{{0,500}}?\}}\}} | <!--{_IN}{{0,2000}}?-->
        | <[?!][^<>{MARKS}]{{1,500}}> | <(?P<raw>script|style|pre)\b{_IN}{{0,9000}}?</(?P=raw)> )
  | (?P<verbatim> <(?P<literal>code|kbd|samp|var|tt)\b{_IN}{{0,2000}}?</(?P=literal)> )
  | (?P<markup> <(?P<closes>/)?(?P<name>[A-Za-z][\w:.-]{{0,50}}+|\d{{1,3}})(?:\s{_ATTRIBUTES}|/)?> )
  | (?P<percent> %% )
  | (?P<variable> %(?:[A-Z][A-Z_\d]+|[a-z][a-z_]{{2,}})%(?![\w(%]) | (?P<printf>PRINTF)
        | (?<!\d)%L?[1-9]\d?(?![\d$])
        | [$%\#]?(?P<braces>{_BRACES})
        | <%{_IN}{{0,500}}?%> | \$t?\([\w.:]+\)
        | (?=\$)(?:(?<!\w)|(?<={_TERMINAL}))\$[A-Za-z_][A-Za-z_\d]*\$? )
"""
_NOT_IN_ADDRESS = rf"""\s<>"“”«»`{MARKS}\p{{Han}}\p{{Hiragana}}\p{{Katakana}}、。，"""
_ADDRESS_END = rf"""(?:(?!{_ESCAPE})[^{_NOT_IN_ADDRESS}()]|\([^\s()]{{0,99}}\))+(?<![.,;:!?'’*\]])"""
# Flags go apart from the rest, since \X would count back through a run of them at each one.
_EMOJI = r"\p{Regional_Indicator}++|(?=\p{Emoji_Presentation}|.\uFE0F|\p{Extended_Pictographic}\p{EMod})\X"
_OTHERS = rf"""
  | (?P<entity> &(?:[A-Za-z][A-Za-z\d]{{1,30}}|\#\d{{1,7}}|\#[xX][\dA-Fa-f]{{1,6}}); )
  | (?P<opens_light> !?\[(?=[^\[\]\n]{{1,300}}\]\([^\s(){MARKS}]{{1,999}}\)) | (?<![\w*])\*\*(?=[^\s*])
        | \[(?P<tag>b|i|u|url|color)(?:=[^\]\s{MARKS}]{{1,999}})?\]
        | {_ESCAPE}(?!{_RESET})[\d;:]{{1,40}}m )  # Markdown, BBCode and a terminal's colours
  | (?P<closes_light> \]\([^\s(){MARKS}]{{1,999}}\) | \[/(?P<tag>b|i|u|url|color)\] | (?<=[^\s*])\*\*(?!\*)
        | {_ESCAPE}{_RESET} )
  | (?P<terminal> {_TERMINAL} )
  | (?P<code> `{{1,20}}+[^`\n{MARKS}]{{1,500}}`+ | \\u[\dA-Fa-f]{{4}} | [{MARKS}](*SKIP)(*FAIL)
        | (?:(?<![\w.+/@-])|(?<={_TERMINAL}))(?:
            (?:[a-z][a-z+]{{1,15}}://|www\.|mailto:|[A-Z]:\\|(?:~|\.\.?)?/(?=[\w.-]+[/.]\w)){_ADDRESS_END}
          | (?a: [\w.+-]{{1,64}}@[\w-]+(?:\.[\w-]+)+ | @\w{{2,}} | \#[A-Za-z]\w+ | --[a-z][\w-]+ | -[A-Za-z]
               | [\w-]{{2,}}+(?:\.[\w-]+)*\.[a-z][a-z\d]{{1,5}}\b (?:/{_ADDRESS_END}|\(\))?  # file, host
               | [\w.:]{{1,100}}+\(\) | _*[A-Za-z\d]++_+[A-Za-z\d]\w*
               | (?=[YMDHS/:.-]{{0,20}}?(?:YY|MM))[YMDHS]{{2,4}}(?:[-/:.][YMDHS]{{2,4}})+  # a date's pattern
               | (?=[a-f-]*+\d)(?=[\d-]*+[a-f])[\da-f-]{{12,}} | [\w+/=]{{50,}} )(?!\w)) )
  | (?P<emoji> (?:{_EMOJI})+ )
  | (?P<wrap> (?<=[\w,])[ ]?\r?\n[ \t]*+(?=\p{{Ll}})(?![^\n]{{1,60}}?(?:[ ][ ]|\t)) )  # and no table
  | (?P<layout> (?:(?<![ ])[ ]*+(?!{_TERMINAL})(?:[\p{{Cc}}\u2028\u2029]|(?<!\\)\\[nrt])[ ]*+)++
        (?&bullet)? | [ ]{{3,}} | ^[ ]*(?P<bullet>[-*+•–—>\#]{{1,6}}[ ]+) )
"""
# Most sentences match this, and need no more looking at.
_PLAIN = regex.compile(
    r"""(?:(?!YY|MM)[\p{L}\p{M}]{1,40}+(?!\w)|\d{1,9}+(?!\w)"""
    r"""|[,;!?'"’“”„)]|\((?!\))|[.:](?![\w/\\])|(?<=\S)[ ]|(?<=\w)-)*+"""
)
_MAY_BE_SYNTAX = regex.compile("[%{<$]")
_LITERAL_MARK = regex.compile(f"([{MARKS}]+)")
_ARGUMENT_NUMBER = regex.compile(r"(?<=^%)\d+\$")
_NUMERIC = regex.compile(r"%[^{%]*[diufg]$|\W+(?:n|num|\w*(?:count|number|total|amount)|num_\w+)\b", regex.I)
_UNNUMBERED = regex.compile(r"%(?!\d+\$|[(<])|\{[:!}]")
# Variables that touch, as in %d/%d, are one word; and so is a variable with a pair of tags round it.
_COMPOUND = regex.compile(
    rf"(?P<one>{OPEN}(?&one){CLOSE}|{WORD})(?:[-/:.x_@=\\]{{0,3}}(?&one))+|{OPEN}(?&one){CLOSE}"
)

_BLOCK = regex.compile(
    "address|article|aside|blockquote|body|button|caption|d[dlt]|details|div|figcaption|figure|footer|form|"
    "h[1-6r]|head|header|html|li|main|nav|[ou]l|option|p|section|select|summary|table|tbody|t[dhr]|tfoot|"
    "thead|title"
)
_INLINE = regex.compile("[abisu]|w?br|em|font|img|input|small|span|strong|su[bp]")


@dataclass(frozen=True)
class Protected:
    """Content in which all that is not prose has become tags."""

    content: Inline
    escapes: dict[int, str] = field(default_factory=dict)  # how the source would spell & or %

    def spell(self, translation: Inline) -> Inline:
        """A translation, or any part of the content, as the source would have written it."""
        return restored(translation, self.escapes)


def protect(content: Inline, printf: bool = False) -> Protected:
    implied = {ord("%"): "%%"} if printf else {}  # these hold unless the source has the character bare
    if len(content) == 1 and isinstance(content[0], str) and _PLAIN.fullmatch(content[0]):
        return Protected(content, implied)
    names: dict[Tag, str] = {}  # of the tags that may have a partner
    escapes: dict[int, str] = {}

    def tag_for(match: regex.Match, parts: Inline) -> Iterator[str | Tag]:
        kind, text = match.lastgroup, match[0]
        if kind in ("entity", "percent"):
            character = "%" if kind == "percent" else html.unescape(text)
            if character in ("%", "&", "<", ">", '"', "'"):
                escapes[ord(character)] = text
            # A letter is shown as itself, and a translation may write it so.
            is_text = ord(character[0]) in escapes or character.isalpha() or regex.match(r"\p{P}$", character)
            yield character if is_text and character != text else found("point", parts)
        elif kind == "variable":
            if match["printf"]:
                implied[ord("%")] = "%%"
            ordered = bool(_UNNUMBERED.match(text) and (match["printf"] or match["braces"]))
            yield found("word", parts, ordered=ordered, counts=bool(_NUMERIC.match(text)))
        elif kind == "markup":
            implied.update({ord("&"): "&amp;", ord("<"): "&lt;"} if match["closes"] else {})
            if _BLOCK.fullmatch(name := match["name"].lower()):
                yield found("break", parts)
            elif text.endswith("/>"):
                yield found("point", parts)
            else:
                names[tag := found("close" if match["closes"] else "open", parts)] = name
                yield tag
        elif kind in ("opens_light", "closes_light"):
            tag = found("open" if kind == "opens_light" else "close", parts)
            names[tag] = f"[{match['tag'] or text == '**'}"
            yield tag
        else:
            yield found(_ROLES[kind], parts)

    source = inline(_without_literal_marks(content))
    content = rewrite(source, _compiled(_SYNTAX + _OTHERS, printf), tag_for)
    if names:
        content = _paired(content, names)
    if implied or escapes:
        bare = _compiled(_SYNTAX + _OTHERS, printf).sub("", Flat(source).text)
        escapes = {code: escape for code, escape in (implied | escapes).items() if chr(code) not in bare}
    return Protected(rewrite(content, _COMPOUND, _compound), escapes)


def keeps_syntax(source: Inline, target: Inline, printf: bool = False) -> bool:
    """Whether two texts spell the same placeholders and markup, with unnumbered arguments in one order."""
    ours, theirs = (syntax_in(Flat(content).text, printf) for content in (source, target))
    if not ours and not theirs:
        return True
    if Counter(_ARGUMENT_NUMBER.sub("", each) for each in ours) != Counter(
        _ARGUMENT_NUMBER.sub("", each) for each in theirs
    ):
        return False
    ours, theirs = ([each for each in side if _is_unnumbered(each)] for side in (ours, theirs))
    return ours == theirs or not ours or not theirs


def syntax_in(text: str, printf: bool = False) -> list[str]:
    matches = _compiled(_SYNTAX, printf).finditer(text) if _MAY_BE_SYNTAX.search(text) else ()
    return [match[0] for match in matches if not match["percent"]]


_ROLES = {
    "control": "break",
    "layout": "break",
    "terminal": "point",
    "verbatim": "word",
    "code": "word",
    "emoji": "point",
    "wrap": "point",
}


@cache
def _compiled(pattern: str, printf: bool) -> regex.Pattern:
    """This takes a tenth of a second, which plain sentences need not wait for."""
    conversion = (_STRICT_PRINTF if printf else _PRINTF).replace("#", r"\#")
    return regex.compile(pattern.replace("PRINTF", conversion), regex.VERBOSE | regex.DOTALL)


def _is_unnumbered(placeholder: str) -> bool:
    return bool(_UNNUMBERED.match(placeholder)) and not regex.match(r"%(?:\{|L?\d+$|\w+%$)", placeholder)


def _without_literal_marks(content: Inline) -> Iterator[str | Tag]:
    for part in content:
        if isinstance(part, Tag):
            yield part
        else:
            for index, piece in enumerate(_LITERAL_MARK.split(part)):
                yield found("point", (piece,)) if index % 2 else piece


def _compound(_: regex.Match, parts: Inline) -> list[Tag]:
    words = [tag for tag in tags_of(parts) if tag.role == "word"]
    return [found("word", parts, counts=all(tag.counts for tag in words))]


def _paired(content: Inline, names: dict[Tag, str]) -> Inline:
    """Spelled tags that have no partner, or whose pair would cross another, stop being opens and closes."""
    opened: list[Tag] = []
    waiting: Counter[str | None] = Counter()  # a format's own tags have no name, and always pair
    lone = set(names)
    for tag in tags_of(content):
        name = names.get(tag)
        if tag.role == "open":
            opened.append(tag)
            waiting[name] += 1
        elif tag.role == "close" and waiting[name]:
            while opened and (name is None or opened[-1] in names):
                waiting[names.get(partner := opened.pop())] -= 1
                if names.get(partner) == name:
                    lone -= {tag, partner}
                    break

    def alone(tag: Tag) -> Tag:
        # As in "cp <file>"
        is_argument = tag.text.lower() == f"<{names[tag]}>" and not _INLINE.fullmatch(names[tag])
        return replace(tag, role="word") if is_argument else replace(tag, role="point", ordered=True)

    return tuple(alone(part) if isinstance(part, Tag) and part in lone else part for part in content)
