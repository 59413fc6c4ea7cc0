"""Reading XML that anyone may have written: no recovery, no entities and no network.

A file states its own encoding, as XML requires. A DOCTYPE is allowed, but its DTD is never read.
"""

import codecs
from collections.abc import Iterator
from typing import Any, BinaryIO, TypeAlias

import regex  # in early Python 3.11, `re` gets possessive groups wrong
from lxml import etree

from headwise.errors import HeadwiseError

Element: TypeAlias = etree._Element

XML = "{http://www.w3.org/XML/1998/namespace}"  # the prefix of xml:lang and xml:space
ILLEGAL = regex.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # even as &#...;

_SAFELY: dict[str, Any] = {"resolve_entities": False, "no_network": True, "load_dtd": False, "recover": False}
_PROLOG = regex.compile(r"""(?:[^<"']+|<!--.*?-->|<\?.*?\?>|<!|"[^"]*"|'[^']*')*+""", regex.DOTALL)
_WIDE = {
    **dict.fromkeys([codecs.BOM_UTF16_LE, b"<\0"], "utf-16-le"),
    **dict.fromkeys([codecs.BOM_UTF16_BE, b"\0<"], "utf-16-be"),
}


def parse(content: bytes, name: str) -> Element:
    """The root of a whole file. Comments, CDATA sections and white space are kept."""
    try:
        root = etree.fromstring(content, etree.XMLParser(strip_cdata=False, **_SAFELY))
    except etree.XMLSyntaxError as error:
        raise _malformed(error, name) from error
    _refuse_entities(root, name)
    return root


def serialise(root: Element, original: bytes) -> bytes:
    """The file that `root` was parsed from, as it now stands, with its prolog, encoding and line ends."""
    encoding = _WIDE.get(original[:2]) or root.getroottree().docinfo.encoding or "utf-8"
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


def elements(stream: BinaryIO, name: str, tag: str | tuple[str, ...]) -> Iterator[Element]:
    """Each element of that name (or those names) in any namespace, in constant memory and without comments.

    An element is whole, and has its ancestors, until the next is asked for. Then it is emptied.
    """
    tags = [f"{{*}}{each}" for each in ((tag,) if isinstance(tag, str) else tag)]
    try:
        for _, element in etree.iterparse(stream, tag=tags, remove_comments=True, remove_pis=True, **_SAFELY):
            _refuse_entities(element, name)
            yield element
            element.clear(keep_tail=True)
            while element.getprevious() is not None:
                del element.getparent()[0]
    except etree.XMLSyntaxError as error:
        raise _malformed(error, name) from error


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
    return ILLEGAL.sub(lambda found: " " * found[0].isspace(), text)


def _refuse_entities(element: Element, name: str) -> None:
    for entity in element.iter(etree.Entity):
        raise HeadwiseError(
            f"{name}, line {entity.getparent().sourceline}, uses the entity {entity.text}, and entities are "
            "not expanded. Put the text itself in its place."
        )


def _malformed(error: etree.XMLSyntaxError, name: str) -> HeadwiseError:
    cause = regex.sub(r",? line \d+, column \d+$", "", error.msg or "it is empty").strip().rstrip(".")
    return HeadwiseError(
        f"{name}, line {error.lineno or 1}, is not well-formed XML: {cause}. Mend it, or export it again."
    )
