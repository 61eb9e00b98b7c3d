"""What becomes of the passes that are still open when a logger closes."""

from tb_losscurves.capture.open_pass import OpenPass
from tb_losscurves.capture.passes import Passes
from tb_losscurves.format.phases import FINAL
from tb_losscurves.writing.history import History


def sort_out(passes: Passes, history: History, is_orderly: bool, notes: list[str]) -> bool:
    """True if they make an epoch. Otherwise each is ended, if it is a whole evaluation, or dropped."""
    are_final = _rename_final_evaluations(passes, history)
    short = [each.phase for each in passes.open.values() if _is_short(each, passes)]
    if is_orderly and short:
        notes.append(
            f"The last pass has fewer {short[0]!r} samples than any before it, so it is taken as interrupted and is "
            "no point. If it is complete, call end_epoch() or end_phase() before closing."
        )
    if is_orderly and not short and not are_final and _is_an_epoch(passes, history):
        return True
    for phase, each in list(passes.open.items()):
        is_whole = each.is_whole if each.laps else is_orderly and not short
        (passes.end if is_whole and not each.trains else passes.drop)(phase)
    return False


def _is_an_epoch(passes: Passes, history: History) -> bool:
    """A script that never ends an epoch has none, unless it went through each phase's data just once."""
    if not passes.open or passes.dropped or not all(each.is_whole for each in passes.open.values()):
        return False
    if history.next_epoch:
        return True
    counts_steps = any(each.trains and (each.is_by_steps or each.lap) for each in passes.open.values())
    return max(passes.counts.values()) == 1 and not counts_steps and not history.was_resumed


def _is_short(open_pass: OpenPass, passes: Passes) -> bool:
    """Without a tracked loader, only its size can show that a pass was interrupted."""
    return not open_pass.laps and open_pass.batches.seen < passes.fewest_rows.get(open_pass.phase, 0)


def _rename_final_evaluations(passes: Passes, history: History) -> bool:
    """After the last epoch, a shared `evaluate()` is usually given the test set or the best checkpoint."""
    has_trained = history.has_training or any(passes.trains.values())
    if not history.next_epoch or not has_trained or any(each.trains for each in passes):
        return False
    again = [each for each in passes if each.number or each.phase in history.spans]
    for each in again:
        each.phase = each.tally.phase = FINAL + each.phase
    return bool(again)
