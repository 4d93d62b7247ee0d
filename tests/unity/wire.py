"""Protobuf's wire format by hand, so that the stand-in shares no code or schema with the client it tests."""

import struct
from collections import defaultdict


def varint(number):
    number, out = number % 2**64, bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])


def field(number, value):
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, list | tuple):
        value = b"".join(map(varint, value))
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def floats(values):
    return struct.pack(f"<{len(values)}f", *values)


def message(*pairs):
    return b"".join(field(number, value) for number, value in pairs)


def read_varint(data, at):
    number = shift = 0
    while True:
        number, shift, at = number | (data[at] & 127) << shift, shift + 7, at + 1
        if data[at - 1] < 128:
            return number, at


def varints(data):
    numbers, at = [], 0
    while at < len(data):
        number, at = read_varint(data, at)
        numbers.append(number)
    return numbers


def parse(data):
    """Each field's values, by number."""
    fields, at = defaultdict(list), 0
    while at < len(data):
        tag, at = read_varint(data, at)
        value, at = (4, at) if tag & 7 == 5 else read_varint(data, at)
        if tag & 7:
            value, at = data[at : at + value], at + value
        fields[tag >> 3].append(value)
    return fields
