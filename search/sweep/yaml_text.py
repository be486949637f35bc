"""Reads YAML as people type it: every value stays text until a setting says what it is."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from pipelines.errors import InputError
from pipelines.fields import Text

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000  # after aliases are expanded
MAX_DEPTH = 20
_NULLS = ("", "~", "null", "Null", "NULL")


def parse_yaml(content: bytes | str, name: str, folder: Path) -> Any:
    """Mappings, lists, None and `Text`. So `no` stays a name, and `1e-3` can be a number."""
    if len(content) > MAX_BYTES:
        raise InputError(f"{name} is larger than {MAX_BYTES:,} bytes, so it is not a sweep file.")
    try:
        node = yaml.compose(content, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{name}{line}: {error.problem}.{_advice(error)}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{name} is not UTF-8 text ({error}). Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{name} is nested more than {MAX_DEPTH} deep.") from None
    return None if node is None else _Builder(name, folder).build(node, 0)


def _advice(error: yaml.MarkedYAMLError) -> str:
    if "double-quoted" in (error.context or ""):
        return " Put a path with backslashes in single quotes."
    if error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
        return " The file has a no-break space, as pasted text may. Type a plain one."
    return " Indent with spaces, not tabs." if "'\\t'" in (error.problem or "") else ""


class _Builder:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder, self.count = name, folder, 0

    def build(self, node: yaml.Node, depth: int) -> Any:
        self.count += 1
        if self.count > MAX_VALUES or depth > MAX_DEPTH:
            raise self._fault(node, f"expands past {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, yaml.SequenceNode):
            self._refuse_decimal_commas(node.value)
            return [self.build(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        assert isinstance(node, yaml.ScalarNode)
        if node.style is None and node.value in _NULLS:
            return None
        text = Text(node.value.strip() if node.style is None else node.value)
        text.folder, text.quoted = self.folder, node.style is not None
        return text

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        self._refuse_decimal_commas([part for pair in node.value for part in pair], lone=True)
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, value = self.build(key_node, depth + 1), self.build(value_node, depth + 1)
            if not isinstance(key, str):
                raise self._fault(key_node, "a key should be a name")
            if key == "<<" and isinstance(value, dict):
                merged |= value
            elif key in own:
                raise self._fault(key_node, f"{key} is given twice. Keep one")
            else:
                own[str(key)] = value
        return merged | own

    def _refuse_decimal_commas(self, nodes: list[yaml.Node], lone: bool = False) -> None:
        """YAML reads `[0,5, 1]` as three numbers, and `{lr: 0,5}` as two keys."""
        pairs = list(pairwise(node for node in nodes if isinstance(node, yaml.ScalarNode)))
        tight = [(a, b) for a, b in pairs if b.start_mark.index - a.end_mark.index == 1]
        for first, second in tight:
            typed = f"{first.value},{second.value}"
            ambiguous = lone or len(tight) < len(pairs) or re.search(",0[0-9]", typed)
            if ambiguous and re.fullmatch("[0-9]+,[0-9]+", typed):
                point, spaced = typed.replace(",", "."), typed.replace(",", ", ")
                raise self._fault(first, f"{typed} is ambiguous. Write {point} or {spaced}")

    def _fault(self, node: yaml.Node, message: str) -> InputError:
        return InputError(f"{self.name}, line {node.start_mark.line + 1}: {message}.")
