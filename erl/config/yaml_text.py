"""Read YAML and JSON within stated limits, remembering the line of every key."""

import itertools
import re
import unicodedata
from pathlib import Path
from typing import Any

import yaml

from erl.errors import ErlError

MOST_BYTES, MOST_DEPTH, MOST_VALUES = 1_000_000, 32, 50_000
Key = tuple[Any, ...]


_ODD_SPACES = "[\u00a0\u2000-\u200b\u202f\u2060\u3000\ufeff]"
_MISPLACED_SPACE = re.compile(f"(?:^-?|:)({_ODD_SPACES})|({_ODD_SPACES})$")
"""A character that looks like a space, where YAML would make it a part of a key or a value."""


class _Loader(yaml.SafeLoader):
    """With YAML 1.2's numbers and tabs: `1e6` is a number, `010` is ten, and `1:30` and dates are text."""

    depth = nodes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        self.nodes += 1
        _check_limits(self.depth, self.nodes, self.get_mark())
        try:
            return super().compose_node(parent, index)
        finally:
            self.depth -= 1

    def scan_to_next_token(self) -> None:
        """A tab is a space, unless it indents a line of a block."""
        super().scan_to_next_token()
        while self.peek() == "\t":
            indents = self.allow_simple_key and not self.flow_level
            blanks = next(k for k in itertools.count() if self.peek(k) not in " \t")
            if indents and self.peek(blanks) not in "\0\r\n#{":
                raise yaml.MarkedYAMLError(
                    problem="it is indented with a tab, not spaces", problem_mark=self.get_mark()
                )
            self.forward(blanks)
            super().scan_to_next_token()

    def scan_plain(self) -> Any:
        token = super().scan_plain()
        if match := _MISPLACED_SPACE.search(token.value):
            space = match[1] or match[2]
            problem = f"it has a {unicodedata.name(space).lower()} (U+{ord(space):04X}) in place of a plain space"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=token.start_mark)
        return token

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, TypeError, LookupError, AttributeError):  # as PyYAML's constructors raise
            problem = f"the value is not a valid {node.tag.removeprefix(_TAG)}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_scalar(self, node: Any) -> Any:
        """JSON escapes a character above U+FFFF as two surrogates, which are joined here."""
        text = str(super().construct_scalar(node))
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def _check_limits(depth: int, values: int, mark: Any) -> None:
    if depth > MOST_DEPTH + 1:
        raise yaml.MarkedYAMLError(problem=f"it is nested over {MOST_DEPTH} deep, the limit", problem_mark=mark)
    if values > MOST_VALUES:
        problem = f"it holds over {MOST_VALUES:,} values, the limit, once its aliases are expanded"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


_TAG = "tag:yaml.org,2002:"
_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.removeprefix(_TAG) in ("bool", "null", "merge")]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_INT = re.compile(r"[-+]?\d{1,100}(_\d{1,100}){0,30}$")
_FLOAT = re.compile(r"[-+]?((\d[\d_]*\.?[\d_]*|\.\d+)([eE][-+]?\d+)?|\.(inf|Inf|INF|nan|NaN|NAN))$")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        return self.represent_scalar(_TAG + "str", text, style='"' if re.search(_ODD_SPACES, text) else None)


for _owner in _Loader, _Dumper:  # the dumper then quotes text that the loader would take for a number
    _owner.add_implicit_resolver(_TAG + "int", _INT, list("-+0123456789"))
    _owner.add_implicit_resolver(_TAG + "float", _FLOAT, list("-+0123456789."))
_Loader.add_constructor(_TAG + "int", lambda loader, node: int(node.value))
_Dumper.add_representer(str, _Dumper.represent_text)


class _JsonLoader(_Loader):
    """Also with the words that Python's `json` writes for floats that are not finite."""


_JsonLoader.add_implicit_resolver(_TAG + "float", re.compile(r"(-?Infinity|NaN)$"), list("-IN"))


def dump(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def parse(text: str | bytes, name: str, loader_class: type[_Loader] = _Loader) -> tuple[Any, dict[Key, int]]:
    """The data, and the line of each key and list item in it."""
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

    try:
        loader = loader_class(text)
        root = loader.get_single_node()
        if root is None:
            return None, lines
        walk(root, (), 1)
        return loader.construct_document(root), lines
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ErlError(f"can't read {name}{line}: {error.problem}. Fix the YAML there.") from None
    except yaml.reader.ReaderError as error:
        raise ErlError(
            f"can't read {name}: it is not plain text in UTF-8 or UTF-16, at position {error.position}. "
            "Save it as UTF-8, with no control characters."
        ) from None
    except ErlError:
        raise
    except (ValueError, OverflowError) as error:  # an escape beyond Unicode
        raise ErlError(f"can't read {name}: {error}. Fix the YAML there.") from None


def read(path: Path) -> tuple[dict[str, Any], dict[Key, int]]:
    """A file that holds a mapping, or nothing."""
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise ErlError(f"can't read {path}: {error.strerror}. Check the path.") from None
    if len(data) > MOST_BYTES:
        raise ErlError(f"{path} is over 1 MB, the limit for a config. Check that it is the right file.")
    content, lines = parse(data, str(path), _JsonLoader if path.suffix == ".json" else _Loader)
    if not isinstance(content, dict | None):
        raise ErlError(
            f"{path}, line 1: expected `key: value` lines, and found a {type(content).__name__}. "
            "See configs/ for examples."
        )
    return content or {}, lines
