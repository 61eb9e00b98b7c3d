"""A base for wrappers that are put in place of a user's object."""

import operator
from typing import Any


class StandIn:
    """Reads and writes of attributes reach the wrapped object. A subclass keeps its own in `vars(self)`."""

    _wrapped: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # pickling must see the wrapper
            raise AttributeError(name)
        return getattr(object.__getattribute__(self, "_wrapped"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            vars(self)[name] = value
        else:
            setattr(self._wrapped, name, value)


class LoaderStandIn(StandIn):
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Frameworks shard only what is a DataLoader to `isinstance`, and pass anything else by."""
        return type(self._wrapped)

    def __reduce_ex__(self, protocol: Any) -> tuple:
        """Pickles as the plain loader."""
        return operator.getitem, ([self._wrapped], 0)
