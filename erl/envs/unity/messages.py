"""The protocol's messages, cut down to the fields that we use. Unknown fields are skipped on the wire.

Packed floats are declared as bytes, which is the same on the wire and lets NumPy read them in one step.
"""

from typing import Any

from erl.errors import require

require("google.protobuf", "unity")
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # noqa: E402
from google.protobuf.message import DecodeError  # noqa: E402

__all__ = ["DecodeError", "new"]

# "number name type", where * repeats. A map is a repeated entry with a key and a value.
_SCHEMA = {
    "Message": "1 header Header, 2 output Output, 3 input Input",
    "Header": "1 status int32, 2 text string",
    "Input": "1 step StepInput, 2 hello TrainerHello",
    "Output": "1 step StepOutput, 2 hello PlayerHello",
    "TrainerHello": "1 seed int32, 2 protocol string, 3 package string, 4 capabilities Capabilities, 5 areas int32",
    "PlayerHello": "2 protocol string, 3 log_path string, 5 brains Brain*, 7 package string",
    "Capabilities": "1 base bool, 2 png_stacks bool, 3 mapping bool, 4 hybrid bool, 6 variable bool, 7 groups bool",
    "StepInput": "1 behaviors ActionsEntry*, 4 command int32, 5 side_channel bytes",
    "ActionsEntry": "1 name string, 2 actions Actions",
    "Actions": "1 each Action*",
    "Action": "1 legacy bytes, 6 continuous bytes, 7 discrete int32*",
    "StepOutput": "2 behaviors AgentsEntry*, 3 side_channel bytes",
    "AgentsEntry": "1 name string, 2 agents Agents",
    "Agents": "1 each Agent*",
    "Agent": "7 reward float, 8 done bool, 9 interrupted bool, 10 id int32, 11 forbidden bytes, "
    "13 observations Observation*, 14 group int32, 15 group_reward float",
    "Observation": "1 shape int32*, 2 compression int32, 3 png bytes, 4 floats Floats, 5 mapping int32*, "
    "6 axes int32*, 8 name string",
    "Floats": "1 data bytes",
    "Brain": "3 legacy_sizes int32*, 6 legacy_continuous int32, 7 name string, 9 actions ActionSpec",
    "ActionSpec": "1 continuous int32, 3 branches int32*",
    "DemoHeader": "1 version int32, 2 name string, 3 steps int32, 4 episodes int32",
    "DemoRecord": "1 agent Agent, 2 action Action",
}


def _build() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="erl.proto", package="erl", syntax="proto3")
    kinds = descriptor_pb2.FieldDescriptorProto
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for number, label, kind in map(str.split, fields.split(",")):
            field = message.field.add(name=label, number=int(number))
            field.label, kind = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL, kind.rstrip("*")
            if kind in _SCHEMA:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".erl.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()  # our own, so that Unity's package can be loaded beside it
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"erl.{name}")) for name in _SCHEMA}


_CLASSES = _build()


def new(kind: str, data: bytes | None = None, /, **fields: Any) -> Any:
    """A message, parsed from `data` or made from `fields`."""
    return _CLASSES[kind](**fields) if data is None else _CLASSES[kind].FromString(data)
