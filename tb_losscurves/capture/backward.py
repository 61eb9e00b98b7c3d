"""What a call of `backward` says about the loss that a batch is trained on."""

from types import FrameType
from typing import Any

from torch import Tensor

from tb_losscurves.capture.graph import nearest_parameter, read_graph
from tb_losscurves.capture.open_batch import Backward, OpenBatch
from tb_losscurves.capture.recorder import Recorder
from tb_losscurves.format.phases import is_held_out
from tb_losscurves.messages import as_reason


def begin_backward(
    recorder: Recorder, batch: OpenBatch, args: tuple, kwargs: dict[str, Any], caller: FrameType
) -> list[Backward]:
    """Call before the graph is freed. Never raises."""
    roots = args[0] if args else kwargs.get("tensors")
    seeds = args[1] if len(args) > 1 else kwargs.get("grad_tensors")
    # In validation it serves an attack or an explanation. With a gradient given, it is not of a loss.
    if seeds is not None or is_held_out(batch.lap.phase):
        return []
    try:
        roots = [roots] if isinstance(roots, Tensor) else roots if isinstance(roots, list | tuple) else []
        return [
            _read(recorder, batch, root, caller)
            for root in roots
            if root.grad_fn is not None and not recorder.is_captured(root)
        ]
    except Exception as error:
        batch.problem = batch.problem or as_reason(error)
        return []


def _read(recorder: Recorder, batch: OpenBatch, loss: Tensor, caller: FrameType) -> Backward:
    recorder.back_propagated.add(batch.lap.phase)
    recorder.count_as_step(batch)
    if batch.backwards and batch.backwards[-1].update is None and _has_no_gradient(batch.backwards[-1].node):
        # They were cleared before any update, as when a step is retried or an attack's gradient was taken.
        is_manual_update = batch.size is None and batch.backwards[-1].site == _site(caller)
        batch.backwards = [each for each in batch.backwards if each.update is not None or is_manual_update]

    reading = read_graph(loss, {term.node: term for term in batch.terms if term.node}, drops_scaling=True)
    terms = [term for term in batch.terms if term in reading.weights]
    if reading.has_rest:  # the others may be inside it, so they keep their curves and predictions
        used = {term for backward in batch.backwards for term in backward.terms}
        others = [
            term for term in batch.terms if term.node and term not in reading.weights and term not in used
        ]
        terms += [] if any(term.is_watched for term in terms) else others
    if (
        (reading.divisors or reading.reciprocals)
        and not reading.is_lone_term
        and _has_no_gradient(loss.grad_fn)
    ):
        recorder.clock.close_window()
    site = _site(caller) if batch.size is None else None
    return Backward(terms, reading, loss.grad_fn, site, recorder.clock.window)


def _has_no_gradient(node: Any) -> bool:
    return (parameter := nearest_parameter(node)) is not None and parameter.grad is None


def _site(frame: FrameType) -> tuple:
    """The script's line. A few callers count too, since it may go through a helper."""
    lines: list[tuple] = []
    while frame.f_back is not None and len(lines) < 8:
        frame = frame.f_back
        lines.append((frame.f_code, frame.f_lasti))
    return tuple(lines)
