"""Reading XML that anyone may have written: no guessing, no entities and no network.

A file states its own encoding, as XML requires. A DOCTYPE is allowed, but its DTD is never read.
"""

import codecs
import mmap
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from typing import Any, BinaryIO, TypeAlias

import regex  # in early Python 3.11, `re` gets possessive groups wrong
from lxml import etree

from headwise.errors import HeadwiseError

Element: TypeAlias = etree._Element

XML = "{http://www.w3.org/XML/1998/namespace}"  # the prefix of xml:lang and xml:space
ILLEGAL = regex.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # even as &#...;

# `recover` only gets the parser past faults of namespaces. Nothing is used once its log has any other error.
_SAFELY: dict[str, Any] = {"resolve_entities": False, "no_network": True, "load_dtd": False, "recover": True}
_CHUNK_BYTES = 1 << 15
# Older versions of libxml2, such as the one in lxml for Windows, report nothing after this many errors.
_MOST_ERRORS = 100 if etree.LIBXML_VERSION < (2, 14) else None
_MALFORMED = "headwise-malformed"
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")
_PROLOG = regex.compile(r"""(?:[^<"']+|<!--.*?-->|<\?.*?\?>|<!|"[^"]*"|'[^']*')*+""", regex.DOTALL)
_WIDE = {
    **dict.fromkeys([codecs.BOM_UTF16_LE, b"<\0"], "utf-16-le"),
    **dict.fromkeys([codecs.BOM_UTF16_BE, b"\0<"], "utf-16-be"),
}


class _NotWellFormed(HeadwiseError):
    """A fault in the XML itself, which may lie within one unit."""


def parse(content: bytes, name: str) -> Element:
    """The root of a whole file. Comments, CDATA sections and white space are kept."""
    parser = etree.XMLParser(strip_cdata=False, **_SAFELY)
    try:
        root = etree.fromstring(content, parser)
    except etree.XMLSyntaxError:
        root = None
    _refuse_errors(parser.error_log, name, is_empty=root is None)
    _refuse_entities(root, name)
    return root


def encoding_of(root: Element, content: bytes) -> str:
    """That of the file that `root` was parsed from."""
    return _WIDE.get(content[:2]) or root.getroottree().docinfo.encoding or "utf-8"


def serialise(root: Element, original: bytes) -> bytes:
    """The file that `root` was parsed from, as it now stands, with its prolog, encoding and line ends."""
    encoding = encoding_of(root, original)
    try:
        text = original.decode(encoding)
    except (LookupError, UnicodeError):  # libxml2 knows encodings that Python does not
        return etree.tostring(root.getroottree(), encoding=encoding, xml_declaration=True)
    body = "\n".join(etree.tostring(node, encoding="unicode") for node in (root, *root.itersiblings()))
    if 2 * text.count("\r\n") > text.count("\n"):
        body = body.replace("\n", "\r\n")
    prolog = _PROLOG.match(text)
    return f"{prolog[0] if prolog else ''}{body}{text[len(text.rstrip()) :]}".encode(
        encoding, "xmlcharrefreplace"
    )


def elements(
    stream: BinaryIO, name: str, tags: tuple[str, ...], units: tuple[str, ...] = ()
) -> Iterator[Element]:
    """Each element with one of the `tags`, in any namespace, in constant memory and without comments.

    An element is whole, and has its ancestors, until the next is asked for. Then it is emptied.
    A fault inside one of the `units` costs only that unit, which comes empty and `is_malformed`.
    """
    count = 0
    try:
        for element in _parsed(iter(partial(stream.read, _CHUNK_BYTES), b""), name, tags):
            yield element
            count += 1
    except _NotWellFormed as error:
        if not units:
            raise
        # Checking each unit by itself doubles the work, so only a file that has a fault pays for it.
        with _as_utf8(stream, error) as content:
            yield from islice(_parsed(_without_bad_units(content, units), name, tags, "utf-8"), count, None)


def is_malformed(unit: Element) -> bool:
    return _MALFORMED in unit.attrib


def local_name(element: Element) -> str:
    """The name without its namespace. A comment or processing instruction has none."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def children(element: Element, *names: str) -> Iterator[Element]:
    """Those with one of the names, in the element's own namespace."""
    return element.iterchildren(*[name_like(element, name) for name in names])


def child(element: Element, name: str) -> Element | None:
    return next(children(element, name), None)


def name_like(element: Element, name: str) -> str:
    """`name` in the element's namespace."""
    return element.tag[: element.tag.find("}") + 1] + name


def legal(text: str) -> str:
    """Without the characters that XML cannot hold. Those that part words become spaces."""
    return ILLEGAL.sub(lambda found: " " if found[0].isspace() else "", text)


def _parsed(
    chunks: Iterable[bytes], name: str, tags: tuple[str, ...], encoding: str | None = None
) -> Iterator[Element]:
    wanted = [f"{{*}}{tag}" for tag in tags]
    parser = etree.XMLPullParser(
        tag=wanted, encoding=encoding, remove_comments=True, remove_pis=True, **_SAFELY
    )
    for chunk in chain(chunks, [None]):
        is_empty = False
        try:
            if chunk is None:
                parser.close()
            else:
                parser.feed(chunk)
        except etree.XMLSyntaxError:
            is_empty = True
        _refuse_errors(parser.feed_error_log, name, is_empty)
        for _, element in parser.read_events():
            _refuse_entities(element, name)
            yield element
            element.clear(keep_tail=True)
            for each in (element, *element.iterancestors()):
                while each.getprevious() is not None:
                    del each.getparent()[0]


@contextmanager
def _as_utf8(stream: BinaryIO, fault: HeadwiseError) -> Iterator[mmap.mmap]:
    """The whole file, mapped from a scratch copy. One that is not in its own encoding keeps its `fault`."""
    with tempfile.TemporaryFile() as copy:
        stream.seek(0)
        start = stream.read(_CHUNK_BYTES)
        declared = _DECLARED_ENCODING.match(start)
        encoding = _WIDE.get(start[:2]) or (declared[1].decode() if declared else "utf-8")
        if declared:  # older versions of libxml2 obey it, whatever they are told
            start = start[: declared.start(1)] + b"utf-8" + start[declared.end(1) :]
        try:
            for text in codecs.iterdecode(
                chain([start], iter(partial(stream.read, _CHUNK_BYTES), b"")), encoding
            ):
                copy.write(text.encode())
        except (LookupError, UnicodeError):
            raise fault from None
        if not copy.tell():
            raise fault
        copy.flush()
        with mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield content


def _without_bad_units(content: mmap.mmap, units: tuple[str, ...]) -> Iterator[bytes]:
    """The file in parts. A unit that is not well formed gives way to a marker with as many lines."""
    position = 0
    for tag, start, end in _extents(content, units):
        yield content[position:start]
        unit, position = content[start:end], end
        parser = etree.XMLParser(**_SAFELY)
        with suppress(etree.XMLSyntaxError):
            etree.fromstring(unit, parser)
        if _errors(parser.error_log):
            unit = b'<%b %b=""/>%b' % (tag, _MALFORMED.encode(), b"\n" * unit.count(b"\n"))
        yield unit
    for start in range(position, len(content), _CHUNK_BYTES):
        yield content[start : start + _CHUNK_BYTES]


def _extents(content: mmap.mmap, units: tuple[str, ...]) -> Iterator[tuple[bytes, int, int]]:
    """Each unit's tag, start and end. One that is never closed ends where the next starts."""
    tags = rf"(?:[\w.-]+:)?(?:{'|'.join(units)})"
    # A comment or a CDATA section that is never closed takes the rest, so that nothing is searched twice.
    skipped = r"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:\]\]>|\Z)"
    borders = re.compile(rf"{skipped}|<({tags})(?=[\s>])|</({tags})\s*>".encode(), re.DOTALL)
    opened, position = None, 0
    while border := borders.search(content, position):
        position = border.end()
        if opened and (border[1] or border[2]):
            yield opened[1], opened.start(), border.start() if border[1] else border.end()
        if border[1] or border[2]:
            opened = border if border[1] else None


def _errors(log: Iterable[Any]) -> list[Any]:
    """All but those of namespaces: translators' tools write prefixes that they never declare."""
    errors = [error for error in log if error.level >= etree.ErrorLevels.ERROR]
    grave = [
        error
        for error in errors
        if error.level == etree.ErrorLevels.FATAL or error.domain != etree.ErrorDomains.NAMESPACE
    ]
    may_hide_more = _MOST_ERRORS is not None and len(errors) >= _MOST_ERRORS
    return grave or (errors if may_hide_more else [])


def _refuse_errors(log: Iterable[Any], name: str, is_empty: bool) -> None:
    errors = _errors(log)
    if errors or is_empty:
        line, cause = (
            (errors[0].line, errors[0].message.strip().rstrip(".")) if errors else (1, "it is empty")
        )
        raise _NotWellFormed(
            f"{name}, line {line or 1}, is not well-formed XML: {cause}. Mend it, or export it again."
        )


def _refuse_entities(element: Element, name: str) -> None:
    for entity in element.iter(etree.Entity):
        raise _NotWellFormed(
            f"{name}, line {entity.getparent().sourceline}, uses the entity {entity.text}, and entities are "
            "not expanded. Put the text itself in its place."
        )
