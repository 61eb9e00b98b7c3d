"""Keeping the logger's curves and the script's own apart, where both use one tag."""

from collections.abc import Collection

from tb_losscurves.format import tags

_STANDARD = tuple(tags.tag(metric, "") for metric in (*tags.OF_AN_EPOCH, tags.PREDICTIONS))
_LOGGERS_SECOND, _SCRIPTS_SECOND = "/epoch", "/script"


class TagOwners:
    """Whoever uses a tag first keeps it. TensorBoard would rewind a shared one at each lower step."""

    def __init__(self, phases: Collection[str] = (), other_tags: Collection[str] = ()) -> None:
        """A resumed run has ended epochs of these `phases`, and has `other_tags` outside their events."""
        self._is_scripts = {tag: True for tag in other_tags if tag.startswith(_STANDARD)}
        for phase in phases:
            for metric in tags.OF_AN_EPOCH:
                self._is_scripts.setdefault(tags.tag(metric, phase), False)
            # The logger's figures have events of their own, and look like anyone's.
            figure = tags.tag(tags.PREDICTIONS, phase)
            if figure + _SCRIPTS_SECOND in other_tags:
                self._is_scripts[figure] = False
            elif figure + _LOGGERS_SECOND not in other_tags:
                self._is_scripts.pop(figure, None)

    def for_logger(self, tag: str) -> str:
        return tag + _LOGGERS_SECOND if self._is_scripts.setdefault(tag, False) else tag

    def for_script(self, tag: str) -> str:
        is_taken = tag.startswith(_STANDARD) and not self._is_scripts.setdefault(tag, True)
        return tag + _SCRIPTS_SECOND if is_taken else tag
