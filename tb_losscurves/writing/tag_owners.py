"""Keeping the logger's curves and the script's own apart, where both use one tag."""

from collections.abc import Collection

from tb_losscurves.format import tags
from tb_losscurves.format.journal import Journal

_LOGGERS_SECOND, _SCRIPTS_SECOND = "/epoch", "/script"
_MOST_TAGS = 100_000  # of a script that makes up a new one for each step


class TagOwners:
    """Whoever uses a tag first keeps it. TensorBoard would rewind a shared one at each lower step."""

    def __init__(self, earlier: Journal, other_tags: Collection[str]) -> None:
        """A resumed run has `other_tags` outside its journal's events."""
        self._is_scripts = {tag: tag not in earlier.own_tags for tag in other_tags}
        for phase, rows in earlier.logged.items():
            for metric in (tags.SAMPLE_LOSS, *earlier.metrics(rows)):
                self._is_scripts.setdefault(tags.tag(metric, phase), False)
        for phase in earlier.by_phase:
            # The logger's figures have events of their own, and look like anyone's.
            for figure in (prefix + tags.tag(tags.PREDICTIONS, phase) for prefix in ("", tags.BY_STEP)):
                if figure + _SCRIPTS_SECOND in other_tags:
                    self._is_scripts[figure] = False
                elif figure + _LOGGERS_SECOND not in other_tags:
                    self._is_scripts.pop(figure, None)

    def for_logger(self, tag: str) -> str:
        return tag + _LOGGERS_SECOND if self._is_scripts.setdefault(tag, False) else tag

    def for_script(self, tag: str) -> str:
        if (is_scripts := self._is_scripts.get(tag)) is None and len(self._is_scripts) < _MOST_TAGS:
            self._is_scripts[tag] = True
        return tag + _SCRIPTS_SECOND if is_scripts is False else tag
