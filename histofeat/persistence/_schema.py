"""Read and rewrite the nodes of ``schema.json``, skops' description of a tree of objects."""

import json
from collections.abc import Callable
from typing import Any

from ._registry import get_full_name

SCHEMA_MEMBER = "schema.json"

type Node = dict[str, Any]  # a JSON object


def parse_schema(text: bytes, transform: Callable[[Node], Node]) -> Node:
    """Parse `text`, and replace each node by ``transform(node)``, children before parents."""

    def transform_if_node(value: Node) -> Node:
        return transform(value) if isinstance(value.get("__loader__"), str) else value

    return json.loads(text, object_hook=transform_if_node)


def get_node_name(node: Node) -> str:
    """Return the full name of the class or function of `node`."""
    return f"{node['__module__']}.{node['__class__']}"


def rename_node(node: Node, name: str) -> Node:
    """Return a copy of `node` with the full name `name`, or `node` itself if it has that name."""
    if name == get_node_name(node):
        return node
    module, _, attribute = name.rpartition(".")
    return node | {"__module__": module, "__class__": attribute}


def make_call_node(node: Node, function: Callable[..., object], *arguments: Node) -> Node:
    """Return a replacement for `node` that skops constructs as ``function(*arguments)``."""
    content = {"__loader__": "TupleNode", "__module__": "builtins", "__class__": "tuple"}
    return rename_node(node, get_full_name(function)) | {
        "__loader__": "ConstructorFromReduceNode",
        "content": content | {"content": list(arguments)},
    }
