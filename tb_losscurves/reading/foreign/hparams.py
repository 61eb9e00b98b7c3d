"""Hyperparameters, wherever a tool keeps them: HParams summaries, Trainer's text, or a YAML file."""

import json
import re
from typing import Any

from tb_losscurves.format.folder import FormatError, RunFolder
from tb_losscurves.format.hparams import flatten
from tb_losscurves.reading.foreign.conventions import TRAINER_ARGUMENTS

MAX_SETTINGS_BYTES = 2**20
_EXPONENT_NUMBER = re.compile(r"[-+]?[0-9]+[eE][-+]?[0-9]+$")

_SESSION_START = "_hparams_/session_start_info"
HPARAMS_TAGS = {_SESSION_START, TRAINER_ARGUMENTS}


def hparams_in_summary(value: Any) -> dict[str, Any]:
    if value.tag == TRAINER_ARGUMENTS:
        try:
            return _flat(json.loads(b"".join(value.tensor.string_val)))
        except (ValueError, RecursionError):
            return {}  # Anyone may write prose under this tag.

    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    session = HParamsPluginData.FromString(value.metadata.plugin_data.content).session_start_info
    found = {}
    for name, setting in sorted(session.hparams.items()):
        kind = setting.WhichOneof("kind")
        if kind == "number_value":
            number = setting.number_value
            # The summary has only floats, and a batch size should not read 64.0.
            found[name] = int(number) if number.is_integer() and abs(number) <= 2**53 else number
        else:
            found[name] = getattr(setting, kind) if kind in ("string_value", "bool_value") else None
    return found


def hparams_in_yaml(folder: RunFolder, name: str) -> dict[str, Any]:
    import yaml

    # Not the C loader, which overflows its stack on deep nesting.
    class PlainLoader(yaml.SafeLoader):
        """Reads any tagged object as its plain contents, and builds none of them."""

    def plain(loader: Any, tag: str, node: Any) -> Any:
        if isinstance(node, yaml.MappingNode):
            return loader.construct_mapping(node)
        if isinstance(node, yaml.SequenceNode):
            return loader.construct_sequence(node)
        return node.value or tag.rpartition(":")[2]

    PlainLoader.add_multi_constructor("", plain)
    # YAML 1.1 takes 1e-3 for a string.
    PlainLoader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT_NUMBER, None)
    try:
        text = folder.fs.cat_file(folder.file(name), start=0, end=MAX_SETTINGS_BYTES + 1)
        if len(text) > MAX_SETTINGS_BYTES:
            raise ValueError(f"it is over the limit of {MAX_SETTINGS_BYTES >> 20} MiB")
        return _flat(yaml.load(text, PlainLoader))
    except (yaml.YAMLError, OSError, ValueError, RecursionError) as error:
        raise FormatError(f"{folder}/{name} cannot be read: {_without_contents(error)}") from None


def _without_contents(error: Exception) -> str:
    """YAML's own message quotes the line, which may hold a credential."""
    if mark := getattr(error, "problem_mark", None):
        return f"its YAML is invalid at line {mark.line + 1}, column {mark.column + 1}"
    return " ".join(str(error).split())


def _flat(settings: Any) -> dict[str, Any]:
    return flatten(settings) if isinstance(settings, dict) else {}
