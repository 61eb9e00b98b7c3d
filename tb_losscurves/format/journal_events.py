"""Decoding the events that hold journal records, many at a time. Both formats give the same columns."""

import json
from collections.abc import Sequence, Sized
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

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


def decode_journal(payloads: Sequence[bytes]) -> JournalColumns:
    """Raises FormatError if any of them is not a sound event of the journal, or if their formats differ."""
    try:
        events = list(map(Event.FromString, payloads))
        entries = list(map(_entry_of, events))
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


def _entry_of(event: Event) -> Any:
    (text,) = (text for value in event.summary.value for text in value.tensor.string_val)
    return json.loads(text)


def _decode_keyed(entries: Sequence[Any], events: Sequence[Event]) -> JournalColumns:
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
        "wall_time": np.array([event.wall_time for event in events]).repeat(sizes),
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


def _decode_format_1(entries: Sequence[Any], events: Sequence[Event]) -> JournalColumns:
    epochs, serials, phases = zip(*entries, strict=True)
    rows = chain.from_iterable(map(dict.values, phases))
    fields = dict(zip(PhaseEntry._fields, zip(*rows, strict=True), strict=True))

    sizes = np.fromiter(map(len, phases), np.intp, len(phases))
    columns = {
        "epoch": _whole_numbers(epochs, _EPOCH_LIMIT).repeat(sizes),
        "serial": _whole_numbers(serials, _EPOCH_LIMIT).repeat(sizes),
        "wall_time": np.array([event.wall_time for event in events]).repeat(sizes),
        "phase": np.fromiter(chain.from_iterable(phases), object),
        "loss": np.array(_checked(fields.pop("loss"), float)),
        "task": _texts(fields.pop("task")),
        "partial": _texts(fields.pop("partial")),
    }
    for name, numbers in fields.items():
        limit = _CLASS_LIMIT if name == "classes" else _ROW_LIMIT
        columns[name] = _whole_numbers(numbers, limit, optional=name in OPTIONAL_NUMBERS)
    errors = [error for event, names in zip(events, phases, strict=True) for error in _errors(event, names)]
    columns["error"], columns["pass"], count = np.array(errors), columns["serial"], len(errors)
    constants = {"kind": 0, "step": ABSENT, "first_step": ABSENT, "lap": 0, "has_loss": True, "trains": False}
    return columns | {name: np.full(count, value) for name, value in (constants | {"details": None}).items()}


def _errors(event: Event, phases: Sized) -> list[float]:
    """Each phase has a loss scalar, in the entry's order. Its error, if it has one, comes next."""
    errors: list[float] = []
    for value in event.summary.value:
        metric = value.tag.partition("/")[0]
        if metric == tags.LOSS:
            errors.append(np.nan)
        elif metric == tags.TOP1_ERROR and errors:
            errors[-1] = value.simple_value
    if len(errors) != len(phases):
        raise ValueError("its event's scalars are not those of its phases")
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
