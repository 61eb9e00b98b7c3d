"""Decoding the events that hold journal records, many at a time. Both formats give the same columns."""

import json
from collections.abc import Sequence
from functools import cache
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tb_losscurves.format import tags
from tb_losscurves.format.folder import FormatError
from tb_losscurves.format.identity import DataIdentity
from tb_losscurves.format.journal import ABSENT, KINDS, OPTIONAL_NUMBERS, JournalColumns, PhaseEntry

# These keep all arithmetic on the numbers inside int64.
_EPOCH_LIMIT, _CLASS_LIMIT, _ROW_LIMIT = 2**62, 2**31, 2**40
_RARE_FIELDS = {
    **dict.fromkeys(("holds", "tags", "data"), dict),
    **{"rivals": bool, "criterion": str, "class_names": list, "metadata": int},
}
_LOSS, _ERROR, _OTHER = range(3)
_SCALAR_KINDS = {tags.LOSS.encode(): _LOSS, tags.TOP1_ERROR.encode(): _ERROR}


def decode_journal(payloads: Sequence[bytes]) -> JournalColumns:
    """Raises FormatError if any of them is not a sound event of the journal, or if their formats differ."""
    try:
        events = _flat_event().FromString(b"".join(payloads))
        entries = json.loads(b"[%b]" % b",".join(events.summary.value.tensor.string_val[:]))
        if not len(payloads) == len(entries) == len(events.wall_time):
            raise ValueError("an event has none, or several")
        return (_decode_keyed if isinstance(entries[0], dict) else _decode_format_1)(entries, events)
    except (
        DecodeError,
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise FormatError(f"damaged journal entry: {error}") from error


def _decode_keyed(entries: Sequence[Any], events: Any) -> JournalColumns:
    """Keys and kinds that a later version adds are passed over."""
    known = [
        [record for record in _checked(entry["records"], dict) if record.get("kind") in KINDS]
        for entry in _checked(entries, dict)
    ]
    sizes, records = np.fromiter(map(len, known), np.intp, len(known)), list(chain.from_iterable(known))

    def field(name: str, default: Any = None) -> list[Any]:
        return [record.get(name, default) for record in records]

    numbers = _checked(field("numbers", {}), dict)
    _checked([value for each in numbers for value in each.values()], float)
    _checked([factor for held in _checked(field("holds", {}), dict) for factor in held.values()], float)
    _checked([tag for own in _checked(field("tags", {}), dict) for tag in own.values()], str)
    columns = {
        "epoch": _whole_numbers([entry.get("epoch") for entry in entries], _EPOCH_LIMIT, True).repeat(sizes),
        "serial": _whole_numbers([entry["serial"] for entry in entries], _EPOCH_LIMIT).repeat(sizes),
        "wall_time": np.array(events.wall_time[:]).repeat(sizes),
        "kind": np.array(list(map(KINDS.index, field("kind"))), np.int8),
        "phase": _texts(_checked(field("phase", ""), str)),
        "loss": np.array([each.get(tags.LOSS, np.nan) for each in numbers]),
        "error": np.array([each.get(tags.TOP1_ERROR, np.nan) for each in numbers]),
        "has_loss": np.array([tags.LOSS in each for each in numbers], bool),
        "trains": np.array(_checked(field("trains", False), bool), bool),
        "task": _texts(field("task")),
        "partial": _texts(field("partial")),
        "classes": _whole_numbers(field("classes"), _CLASS_LIMIT, True),
        "details": np.fromiter(map(_details, records, numbers), object, len(records)),
    }
    columns |= {name: _whole_numbers(field(name, 0), _EPOCH_LIMIT) for name in ("step", "first_step", "pass")}
    columns |= {
        name: _whole_numbers(field(name, 0), _ROW_LIMIT) for name in ("count", "start", "rows", "lap")
    }
    return columns | {name: _whole_numbers(field(name), _ROW_LIMIT, True) for name in ("file", "previews")}


def _details(record: dict[str, Any], numbers: dict[str, float]) -> dict[str, Any] | None:
    """What few records have, and so has no column."""
    details: dict[str, Any] = {key: record[key] for key in record.keys() & _RARE_FIELDS.keys()}
    for key, value in details.items():
        _checked([value], _RARE_FIELDS[key])
    _checked(details.get("class_names", ()), str)
    if "data" in details:
        details["data"] = DataIdentity.of(details["data"])
    if others := {name: value for name, value in numbers.items() if name not in (tags.LOSS, tags.TOP1_ERROR)}:
        details["numbers"] = others
    return details or None


def _decode_format_1(entries: Sequence[Any], events: Any) -> JournalColumns:
    epochs, serials, phases = zip(*entries, strict=True)
    rows = chain.from_iterable(map(dict.values, phases))
    fields = dict(zip(PhaseEntry._fields, zip(*rows, strict=True), strict=True))

    sizes = np.fromiter(map(len, phases), np.intp, len(phases))
    columns = {
        "epoch": _whole_numbers(epochs, _EPOCH_LIMIT).repeat(sizes),
        "serial": _whole_numbers(serials, _EPOCH_LIMIT).repeat(sizes),
        "wall_time": np.array(events.wall_time[:]).repeat(sizes),
        "phase": np.fromiter(chain.from_iterable(phases), object),
        "loss": np.array(_checked(fields.pop("loss"), float)),
        "task": _texts(fields.pop("task")),
        "partial": _texts(fields.pop("partial")),
    }
    for name, numbers in fields.items():
        limit = _CLASS_LIMIT if name == "classes" else _ROW_LIMIT
        columns[name] = _whole_numbers(numbers, limit, optional=name in OPTIONAL_NUMBERS)
    values, count = events.summary.value, len(columns["loss"])
    columns["error"], columns["pass"] = (
        _errors(values.tag[:], values.simple_value[:], count),
        columns["serial"],
    )
    constants = {"kind": 0, "step": ABSENT, "first_step": ABSENT, "lap": 0, "has_loss": True, "trains": False}
    return columns | {name: np.full(count, value) for name, value in (constants | {"details": None}).items()}


def _errors(all_tags: list[bytes], scalars: list[float], rows: int) -> np.ndarray:
    """Each phase has a loss scalar, in the entry's order. Its error, if it has one, comes next."""
    kind_of = {tag: _SCALAR_KINDS.get(tag.partition(b"/")[0], _OTHER) for tag in set(all_tags)}
    kinds = np.frombuffer(bytes(map(kind_of.__getitem__, all_tags)), np.uint8)
    is_loss = kinds[kinds != _OTHER] == _LOSS
    if len(is_loss) != len(scalars) or np.count_nonzero(is_loss) != rows or not is_loss[0]:
        raise ValueError("its event's scalars are not those of its phases")
    errors = np.full(rows, np.nan)
    errors[is_loss.cumsum()[~is_loss] - 1] = np.array(scalars)[~is_loss]
    return errors


def _checked(values: Sequence[Any], *types: type) -> Sequence[Any]:
    if not set(map(type, values)).issubset(types):
        raise TypeError("a field has the wrong type")
    return values


def _texts(values: Sequence[Any]) -> np.ndarray:
    shared = {text: text for text in _checked(list(set(values)), str, NoneType)}
    return np.fromiter(map(shared.__getitem__, values), object, len(values))


def _whole_numbers(values: Sequence[Any], limit: int, optional: bool = False) -> np.ndarray:
    distinct = set(values)
    known = _checked(list(distinct - {None} if optional else distinct), int)
    if known and not 0 <= min(known) <= max(known) < limit:
        raise ValueError("a number is out of range")
    if None in distinct:
        values = [ABSENT if value is None else value for value in values]
    return np.array(values, np.int64)


@cache
def _flat_event() -> Any:
    """Event's own field numbers, but repeated at the leaves and single above them.

    Protobuf merges messages that are laid end to end, so any number of events then parse into four flat lists.
    """
    from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
    from google.protobuf.descriptor_pb2 import FileDescriptorProto
    from google.protobuf.message_factory import GetMessages

    file = FileDescriptorProto(name="flat_event.proto")
    layout: dict[str, list[tuple[str, int, Any]]] = {
        "Event": [("wall_time", 1, Field.TYPE_DOUBLE), ("summary", 5, "Summary")],
        "Summary": [("value", 1, "Value")],
        "Value": [
            ("tag", 1, Field.TYPE_BYTES),
            ("simple_value", 2, Field.TYPE_FLOAT),
            ("tensor", 8, "Tensor"),
        ],
        "Tensor": [("string_val", 8, Field.TYPE_BYTES)],
    }
    for message, fields in layout.items():
        add = file.message_type.add(name=message).field.add
        for name, number, kind in fields:
            if isinstance(kind, str):
                add(
                    name=name,
                    number=number,
                    type=Field.TYPE_MESSAGE,
                    type_name=kind,
                    label=Field.LABEL_OPTIONAL,
                )
            else:
                add(name=name, number=number, type=kind, label=Field.LABEL_REPEATED)
    return GetMessages([file])["Event"]
