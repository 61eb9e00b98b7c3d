"""Whether two runs' records are of the same samples."""

from typing import TYPE_CHECKING

from tb_losscurves.format.identity import Sameness, compare_data

if TYPE_CHECKING:
    from tb_losscurves.reading.sample_reader import SampleStore


def sameness(
    a: "SampleStore", b: "SampleStore", phases: tuple[str, str], epochs: tuple = (None, None)
) -> Sameness:
    """At these stored epochs, by default the last."""
    spans = [store.span(phase, epoch) for store, phase, epoch in zip((a, b), phases, epochs, strict=True)]
    if a.folder == b.folder and phases[0] == phases[1]:
        is_same = a.stretch(phases[0], epochs[0]) == b.stretch(phases[1], epochs[1])
        return Sameness.SAME if is_same else Sameness.DIFFERENT
    return compare_data(spans[0].data, spans[1].data, is_training=any(span.trains for span in spans))
