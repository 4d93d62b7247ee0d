"""Read YAML and JSON within stated limits, remembering the line of every key."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from erl.errors import ErlError

MOST_BYTES, MOST_DEPTH, MOST_VALUES = 1_000_000, 32, 50_000
Key = tuple[Any, ...]


class _Loader(yaml.SafeLoader):
    """With YAML 1.2's numbers: `1e6` is one, `010` is ten, and `1:30` and dates are text."""

    depth = nodes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth, self.nodes = self.depth + 1, self.nodes + 1
        _check_limits(self.depth, self.nodes, self.get_mark())
        try:
            return super().compose_node(parent, index)
        finally:
            self.depth -= 1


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


for _owner in _Loader, _Dumper:  # the dumper then quotes text that the loader would take for a number
    _owner.add_implicit_resolver(_TAG + "int", _INT, list("-+0123456789"))
    _owner.add_implicit_resolver(_TAG + "float", _FLOAT, list("-+0123456789."))
_Loader.add_constructor(_TAG + "int", lambda loader, node: int(node.value))


def dump(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def parse(text: str, name: str) -> tuple[Any, dict[Key, int]]:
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
                here, line = (
                    (*path, str(key.value) if isinstance(key, yaml.ScalarNode) else id(key)),
                    key.start_mark.line + 1,
                )
                if here in lines:
                    where = f"{name}, lines {lines[here]} and {line}"
                    raise ErlError(f"{'.'.join(map(str, here))} is repeated ({where}). Keep one.")
                lines[here] = line
                walk(value, here, depth + 1)

    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None, lines
        walk(root, (), 1)
        return loader.construct_document(root), lines
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = "Indent with spaces, not tabs." if "\\t" in str(error.problem) else "Fix the YAML there."
        raise ErlError(f"can't read {name}{line}: {error.problem}. {fix}") from None
    except yaml.YAMLError:
        raise ErlError(f"can't read {name}: it holds control characters. Check that it is the right file.") from None
    except ErlError:
        raise
    except ValueError as error:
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
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise ErlError(f"can't read {path}: it is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None
    if text.lstrip().startswith("{"):  # JSON may be indented with tabs, which YAML may not
        text = text.replace("\t", " ")
    content, lines = parse(text, str(path))
    if not isinstance(content, dict | None):
        raise ErlError(
            f"{path}, line 1: expected `key: value` lines, and found a {type(content).__name__}. "
            "See configs/ for examples."
        )
    return content or {}, lines
