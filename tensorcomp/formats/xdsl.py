"""GeNIe's XDSL. A table lists the child fastest, and then its last parent."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from tensorcomp.composition import Composition
from tensorcomp.errors import unknown
from tensorcomp.formats.bayesian import Node, located
from tensorcomp.formats.dialects import announce, reordered
from tensorcomp.formats.markup import Document
from tensorcomp.semifields import Array


def read(path: Path, dialect: str | None = None) -> Composition:
    document = Document(path)
    root, lines, content = document.root, document.lines, document.content
    if root.tag != "smile":
        raise document.fault(lines[root], f"XDSL starts with <smile>, not with <{root.tag}>.")
    for dynamic in root.iterfind("dynamic"):
        raise document.fault(lines[dynamic], "the network is dynamic. Unroll it in GeNIe first.")
    nodes: dict[str, Node] = {}
    places: dict[str, int] = {}
    for node in document.one(root, "nodes"):
        name = node.get("id", "")
        place = places[name] = lines[node]
        if node.tag not in ("cpt", "deterministic"):
            advice = " Change its type to general in GeNIe." if "noisy" in node.tag else ""
            raise document.fault(
                place,
                f"{name!r} is a node of the type {node.tag}. Only discrete chance nodes, of the "
                f"types cpt and deterministic, are supported.{advice}",
            )
        if name in nodes:
            raise document.fault(place, f"the variable {name!r} is declared twice.")
        states = [state.get("id", "") for state in node.iterfind("state")]
        if not name or not all(states):
            raise document.fault(place, "this node, or a state of it, has no id.")
        parents = tuple(" ".join(map(content, node.iterfind("parents"))).split())
        if node.tag == "cpt":
            element = document.one(node, "probabilities")
            table = document.numbers(content(element), lines[element], name)
        else:
            results = content(document.one(node, "resultingstates")).split()
            table = _certainties(document, place, name, states, results)
        nodes[name] = Node(name, states, parents, table)
    network = located(nodes, nodes, document, places)
    by_agrum = any("aGrUM" in app.get("app", "") for app in root.iterfind("extensions/genie"))
    if dialect is None and by_agrum and any(len(node.parents) > 1 for node in nodes.values()):
        announce(path, dialect := "agrum", "is by aGrUM, which lists the first parent fastest")
    if dialect == "agrum":
        for each in network.tables:  # Nobody else has them yet, and rows stay whole.
            each._tensor.values[...] = reordered(each._tensor.values, dialect)
    return network


def _certainties(
    document: Document, place: int, name: str, states: list[str], results: list[str]
) -> Array:
    """A table in which each row is sure of one state."""
    document.imply([len(results), len(states)], place, name)
    positions = {state: k for k, state in enumerate(states)}
    table = np.zeros((len(results), len(states)))
    for row, result in enumerate(results):
        if result not in positions:
            raise document.fault(place, str(unknown("state", result, states, f" of {name!r}")))
        table[row, positions[result]] = 1
    return table
