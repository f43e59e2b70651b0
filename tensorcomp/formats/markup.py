"""XML documents, read without entities and with the line of each element."""

from __future__ import annotations

import codecs
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from tensorcomp.formats.files import FileTooLargeError, Source, read_bytes

MAX_ELEMENTS, MAX_DEPTH = 2_000_000, 100


class Document(Source):
    """A parsed XML file, in which a place is a line's number."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "")
        self.lines: dict[Element, int] = {}
        self.root = self._parse(read_bytes(path))

    def line(self, place: int) -> int:
        return max(place, 1)

    def one(self, parent: Element, tag: str) -> Element:
        """The child with this tag, of which there must be exactly one."""
        children = parent.findall(tag)
        if len(children) != 1:
            cause = f"this <{parent.tag}> needs one <{tag}>, but has {len(children)}."
            raise self.fault(self.lines[parent], cause)
        return children[0]

    def content(self, element: Element) -> str:
        """The text in an element, without the white space around it."""
        if len(element):
            cause = f"<{element.tag}> must hold only text, but holds <{element[0].tag}>."
            raise self.fault(self.lines[element], cause)
        return (element.text or "").strip()

    def _parse(self, content: bytearray) -> Element:
        parser, builder, depth = expat.ParserCreate(), TreeBuilder(), 0

        def start(tag: str, attributes: dict[str, str]) -> None:
            nonlocal depth
            if (depth := depth + 1) > MAX_DEPTH or len(self.lines) == MAX_ELEMENTS:
                cause = f"the limit is {MAX_ELEMENTS:,} elements, nested {MAX_DEPTH} deep."
                raise self.fault(parser.CurrentLineNumber, cause, FileTooLargeError)
            # Tools differ in the case of the same format's tags.
            element = builder.start(tag.lower(), {k.lower(): v for k, v in attributes.items()})
            self.lines[element] = parser.CurrentLineNumber

        def end(tag: str) -> None:
            nonlocal depth
            depth -= 1
            builder.end(tag.lower())

        def refuse_entity(name: str, *_: Any) -> None:
            cause = f"it uses the XML entity {name!r}. Entities are not supported; spell it out."
            raise self.fault(parser.CurrentLineNumber, cause)

        parser.buffer_text = True
        parser.specified_attributes = True  # A DTD's defaults could multiply as entities do.
        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.CharacterDataHandler = builder.data
        parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
        try:
            parser.Parse(content, True)
        except expat.ExpatError as error:
            cause = f"it is not well-formed XML. The parser says: {expat.ErrorString(error.code)}."
            if content.removeprefix(codecs.BOM_UTF8).startswith(b"<?XML"):
                cause += " Early JavaBayes wrote such files; save the network as BIF instead."
            raise self.fault(error.lineno, cause) from None
        except (LookupError, ValueError) as error:
            if parser.ErrorCode != expat.errors.codes[expat.errors.XML_ERROR_UNKNOWN_ENCODING]:
                raise
            raise self.fault(
                1, f"its encoding can't be read ({error}). Save it as UTF-8."
            ) from None
        return builder.close()
