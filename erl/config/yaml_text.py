"""Read YAML and JSON within stated limits, remembering the line of every key."""

import json
import re
import unicodedata
from pathlib import Path
from typing import Any

from ruamel import yaml
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from erl.config import yaml_types
from erl.errors import ErlError

MOST_BYTES, MOST_DEPTH, MOST_VALUES = 1_000_000, 32, 50_000
Key = tuple[Any, ...]

_QUOTED = r""""(?:\\.|[^"\\\n])*+"|'[^'\n]*+'"""
_ODD = yaml_types.ODD_SPACES
_TAB = re.compile(rf"({_QUOTED}|^[ \t]++(?=[^\s#{{]))|\t", re.MULTILINE)
"""Its group matches what has to stay as it is."""
_MISPLACED_SPACE = re.compile(rf"{_QUOTED}|(?<!\S)#.*|(?:(?<!\S)-?|[:,\[{{])({_ODD})|({_ODD})(?![^\s:,\]}}])", re.ASCII)
"""Its groups match a character that looks like a space, where YAML would make it a part of a key or a value."""


class _Composer(Composer):
    """Stops at the limits, before the rest of a large file is parsed."""

    nodes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.nodes += 1
        _check_limits(self.depth + 1, self.nodes, self.parser.peek_event().start_mark)
        return super().compose_node(parent, index)


def _check_limits(depth: int, values: int, mark: Any) -> None:
    if depth > MOST_DEPTH + 1:
        raise MarkedYAMLError(problem=f"it is nested over {MOST_DEPTH} deep, the limit", problem_mark=mark)
    if values > MOST_VALUES:
        problem = f"it holds over {MOST_VALUES:,} values, the limit, once its aliases are expanded"
        raise MarkedYAMLError(problem=problem, problem_mark=mark)


def _check_spaces(text: str, name: str) -> None:
    for match in _MISPLACED_SPACE.finditer(text):
        if space := match[1] or match[2]:
            line = text.count("\n", 0, match.end()) + 1
            problem = f"it has a {unicodedata.name(space).lower()} (U+{ord(space):04X}) in place of a plain space"
            raise ErlError(f"can't read {name}, line {line}: {problem}. Fix the YAML there.")


def _lines(root: yaml.Node, name: str) -> dict[Key, int]:
    """That of each key and list item. A key that is repeated is refused."""
    lines: dict[Key, int] = {}
    values = 0

    def walk(node: yaml.Node, path: Key, depth: int) -> None:
        nonlocal values
        values += 1
        _check_limits(depth, values, node.start_mark)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                lines[(*path, index)] = item.start_mark.line + 1
                walk(item, (*path, index), depth + 1)
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                walk(key, path, depth + 1)
                here = (*path, str(key.value) if isinstance(key, yaml.ScalarNode) else id(key))
                line = key.start_mark.line + 1
                if here in lines:
                    where = f"{name}, lines {lines[here]} and {line}"
                    raise ErlError(f"{'.'.join(map(str, here))} is repeated ({where}). Keep one.")
                lines[here] = line
                walk(value, here, depth + 1)

    walk(root, (), 1)
    return lines


def parse(text: str, name: str) -> tuple[Any, dict[Key, int]]:
    """The data, and the line of each key and list item in it. A tab is a space, unless it is quoted or indents."""
    _check_spaces(text, name)
    reader = yaml_types.reader(is_json=name.endswith(".json"))
    reader.Composer = _Composer
    try:
        root = reader.compose(_TAB.sub(lambda match: match[1] or " ", text))
        if root is None:
            return None, {}
        lines = _lines(root, name)
        return reader.constructor.construct_document(root), lines
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = "it is indented with a tab, not spaces" if "'\\t'" in error.problem else error.problem
        raise ErlError(f"can't read {name}{line}: {problem}. Fix the YAML there.") from None
    except ReaderError as error:
        raise _not_text(name, error.position) from None
    except ErlError:
        raise
    except (YAMLError, ValueError, OverflowError, TypeError) as error:  # such as an escape beyond Unicode
        raise ErlError(f"can't read {name}: {error}. Fix the YAML there.") from None


def _not_text(name: str, position: int) -> ErlError:
    return ErlError(
        f"can't read {name}: it is not plain text in UTF-8 or UTF-16, at position {position}. "
        "Save it as UTF-8, with no control characters."
    )


def read(path: Path) -> tuple[dict[str, Any], dict[Key, int]]:
    """A file that holds a mapping, or nothing."""
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise ErlError(f"can't read {path}: {error.strerror}. Check the path.") from None
    if len(data) > MOST_BYTES:
        raise ErlError(f"{path} is over 1 MB, the limit for a config. Check that it is the right file.")
    try:
        content, lines = parse(data.decode(json.detect_encoding(data)), str(path))
    except UnicodeDecodeError as error:
        raise _not_text(str(path), error.start) from None
    if not isinstance(content, dict | None):
        raise ErlError(
            f"{path}, line 1: expected `key: value` lines, and found a {type(content).__name__}. "
            "See configs/ for examples."
        )
    return content or {}, lines
