"""An OmegaConf config as plain containers, without ever calling a resolver such as `${oc.env:...}`."""

import re
import sys
from collections.abc import Callable
from typing import Any

from tb_losscurves.format.credentials import mask

_RESOLVER_OPENING = re.compile(r"\$\{(?![\w.\[\]-]+\})")  # anything but a reference to another key
_DISARMED = "$\0{"


def is_config(value: Any) -> bool:
    return "omegaconf" in sys.modules and sys.modules["omegaconf"].OmegaConf.is_config(value)


def config_values(config: Any) -> Any:
    """References to other keys are followed. `???`, resolvers and broken references stay as text."""
    from omegaconf import OmegaConf

    path: list[Any] = []
    while (parent := config._get_parent()) is not None:  # references start from the root
        path.insert(0, config._key())
        config = parent
    written: Any = _map_leaves(OmegaConf.to_container(config, resolve=False), "", _disarm)
    harmless = OmegaConf.create(written, flags={"allow_objects": True})
    for key in path:
        written, harmless = written[key], harmless[key]
    return _map_leaves(_followed(written, harmless), "", _restore)


def _map_leaves(value: Any, name: str, change: Callable[[str, Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _map_leaves(item, f"{name}.{key}", change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_leaves(item, name, change) for item in value]
    return change(name, value)


def _disarm(name: str, value: Any) -> Any:
    """Credentials go first, or a reference would copy them to a key that gives nothing away."""
    return mask(name, _RESOLVER_OPENING.sub(_DISARMED, value) if isinstance(value, str) else value)


def _restore(name: str, value: Any) -> Any:
    return value.replace(_DISARMED, "${") if isinstance(value, str) else value


def _followed(written: Any, config: Any) -> Any:
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    values = written.copy()
    for key, text in written.items() if isinstance(written, dict) else enumerate(written):
        try:
            value = config[key]
            if isinstance(text, dict | list):
                values[key] = _followed(text, value)
            else:
                values[key] = OmegaConf.to_container(value, resolve=True) if is_config(value) else value
        except (OmegaConfBaseException, RecursionError):
            continue
    return values
