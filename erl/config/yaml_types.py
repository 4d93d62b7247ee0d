"""Which type an unquoted word has in a config, and the writer that quotes text to match.

They are YAML 1.2's: `1e6` is a number, `010` is ten, and `1:30` and dates are text. `yes` and `off` are flags too.
"""

import io
import re
from typing import Any

from ruamel import yaml
from ruamel.yaml.error import MarkedYAMLError

ODD_SPACES = "[\u00a0\u2000-\u200b\u202f\u2060\u3000\ufeff]"
_TAG = "tag:yaml.org,2002:"
_WORDS = {
    "bool": r"yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF",
    "null": r"~|null|Null|NULL|",
    "merge": r"<<",
    "int": r"[-+]?\d{1,100}(_\d{1,100}){0,30}",
    "float": r"[-+]?((\d[\d_]*+\.?[\d_]*+|\.\d+)([eE][-+]?\d+)?|\.(inf|Inf|INF|nan|NaN|NAN))",
}


class _Resolver(yaml.resolver.VersionedResolver):
    words = _WORDS

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is not yaml.ScalarNode or not implicit[0]:
            return super().resolve(kind, value, implicit)
        names = (name for name, pattern in self.words.items() if re.fullmatch(pattern, value, re.ASCII))
        return yaml.Tag(suffix=_TAG + next(names, "str"))


class _JsonResolver(_Resolver):
    """Also with the words that Python's `json` writes for floats that are not finite."""

    words = _WORDS | {"float": _WORDS["float"] + "|-?Infinity|NaN"}


class _Constructor(yaml.constructor.SafeConstructor):
    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, TypeError, LookupError, AttributeError):
            problem = f"the value is not a valid {node.tag.removeprefix(_TAG)}"
            raise MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_scalar(self, node: Any) -> Any:
        """JSON escapes a character above U+FFFF as two surrogates, which are joined here."""
        text = str(super().construct_scalar(node))
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


class _Representer(yaml.representer.SafeRepresenter):
    """What it writes means the same to a reader of YAML 1.1, such as PyYAML."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        is_plain = text.isprintable() and not re.search(rf"^[-+.=\d]|{ODD_SPACES}", text)
        return self.represent_scalar(_TAG + "str", text, style=None if is_plain else '"')

    def represent_number(self, number: float) -> Any:
        node = self.represent_float(number)
        node.value = node.value if "." in node.value else node.value.replace("e", ".0e")
        return node


_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(float, _Representer.represent_number)


def reader(is_json: bool) -> yaml.YAML:
    reading = yaml.YAML(typ="safe", pure=True)
    reading.Resolver, reading.Constructor = _JsonResolver if is_json else _Resolver, _Constructor
    return reading


def dump(data: Any) -> str:
    writer, text = yaml.YAML(typ="safe", pure=True), io.StringIO()
    writer.Resolver, writer.Representer = _Resolver, _Representer
    writer.default_flow_style, writer.width = False, 2**31
    writer.representer.sort_base_mapping_type_on_output = False
    writer.dump(data, text)
    return text.getvalue()
