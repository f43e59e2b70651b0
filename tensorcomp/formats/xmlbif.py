"""XMLBIF 0.3. A table lists the child fastest, and then its last parent."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape
from pathlib import Path

from tensorcomp.composition import Composition
from tensorcomp.errors import FormatError, unknown
from tensorcomp.formats.bayesian import Node, from_composition, located, spelled
from tensorcomp.formats.files import number_rows, write_text
from tensorcomp.formats.markup import Document


def read(path: Path) -> Composition:
    document = Document(path)
    root, lines, content = document.root, document.lines, document.content
    if root.tag != "bif":
        raise document.fault(lines[root], f"XMLBIF starts with <BIF>, not with <{root.tag}>.")
    network = document.one(root, "network")
    for old in network.iterfind("probability"):
        cause = "<PROBABILITY> is from before XMLBIF 0.3. Save the network as 0.3, or as BIF."
        raise document.fault(lines[old], cause)
    states: dict[str, list[str]] = {}
    places: dict[str, int] = {}
    for variable in network.iterfind("variable"):
        name, kind = content(document.one(variable, "name")), variable.get("type", "nature")
        places[name] = lines[variable]
        if kind.lower() not in ("nature", "chance", "discrete"):
            cause = f"{name!r} is a {kind} node. Only discrete chance nodes are supported."
            raise document.fault(places[name], cause)
        if name in states:
            raise document.fault(places[name], f"the variable {name!r} is declared twice.")
        states[name] = list(map(content, variable.iterfind("outcome")))
    nodes: dict[str, Node] = {}
    for definition in network.iterfind("definition"):
        name, table = content(document.one(definition, "for")), document.one(definition, "table")
        places[name] = lines[definition]
        if name not in states:
            raise document.fault(places[name], str(unknown("variable", name, states)))
        if name in nodes:
            raise document.fault(places[name], f"{name!r} has a second table.")
        parents = tuple(map(content, definition.iterfind("given")))
        values = document.numbers(content(table), lines[table], name)
        nodes[name] = Node(name, states[name], parents, values)
    return located(states, nodes, document, places)


def write(composition: Composition, path: Path) -> None:
    write_text(path, _lines(from_composition(composition)))


def _lines(nodes: list[Node]) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<BIF VERSION="0.3">\n<NETWORK>\n'
    yield "<NAME>unknown</NAME>\n"
    for node in nodes:
        yield '<VARIABLE TYPE="nature">\n' + _element("NAME", node.name)
        yield from (_element("OUTCOME", label) for label in spelled(node))
        yield "</VARIABLE>\n"
    for node in nodes:
        yield "<DEFINITION>\n" + _element("FOR", node.name)
        yield from (_element("GIVEN", parent) for parent in node.parents)
        yield "  <TABLE>\n"
        yield from (f"    {' '.join(row)}\n" for row in number_rows(node.table))
        yield "  </TABLE>\n</DEFINITION>\n"
    yield "</NETWORK>\n</BIF>\n"


def _element(tag: str, name: str) -> str:
    if name != name.strip() or not name.isprintable():
        raise FormatError(f"XMLBIF can't spell the name {name!r}. The .tcz format holds any name.")
    return f"  <{tag}>{escape(name, quote=False)}</{tag}>\n"
