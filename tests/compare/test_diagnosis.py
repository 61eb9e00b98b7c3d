import math

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event

from tb_losscurves import load_run
from tb_losscurves.format.record import PassRecord, Trail
from tb_losscurves.writing.run_files import Commit
from tests.reading.helpers import append, quiet_logger, write_curves

T = np.arange(40.0)
FALLING = 2 * np.exp(-T / 8) + 0.3


def diagnose(folder, train, val=None):
    curves = {"loss/train": train} | ({} if val is None else {"loss/val": val})
    return load_run(write_curves(folder, curves)).diagnose()


def alarms(findings):
    return [finding.kind for finding in findings if finding.kind != "still_improving"]


def at(curve, index, value):
    return np.where(index == T, value, curve)


CASES = {
    "overfitting": (FALLING, 1 + 0.002 * (T - 12) ** 2, 12),
    "divergence": (FALLING * np.where(T < 25, 1, 1.8 ** (T - 24)), None, 25),
    "non_finite": (np.where(T < 20, FALLING, math.nan), FALLING, 20),
    "spike": (at(FALLING, 18, 4), np.maximum(FALLING, 0.5), 18),
    "plateau": (np.maximum(2 - T / 10, 1), np.maximum(2.2 - T / 10, 1.2), 10),
    "not_learning": (2.3 + 0.002 * np.sin(T * 5), 2.31 + 0.002 * np.cos(T * 5), 0),
    "still_improving": (3 - T / 20, 3.2 - T / 20, 39),
}


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("kind", CASES)
def test_each_fault_is_named_at_its_onset_at_any_scale(tmp_path, kind, scale):
    train, val, onset = CASES[kind]
    (finding,) = diagnose(tmp_path, train * scale, None if val is None else val * scale)
    assert (finding.kind, finding.step) == (kind, onset)
    assert f"epoch {onset}" in finding.message or f"step {onset}" in finding.message


def test_a_message_cites_the_numbers_and_says_what_to_try(tmp_path):
    (finding,) = diagnose(tmp_path, *CASES["overfitting"][:2])
    assert "lowest at epoch 12 (1)" in finding.message and "Stop at epoch 12" in finding.message
    assert finding.serious


@pytest.mark.parametrize(
    ("train", "val"),
    [
        (FALLING / 10, FALLING + 1),
        (2 * np.exp(-T / 8), np.maximum(FALLING, 1)),
        (FALLING, at(FALLING, 39, 0.45)),
        (FALLING * (1 + 0.6 * np.cos(np.pi / 2 * (T % 13) / 13)), None),
        (FALLING - 5, FALLING - 4.8),
        (np.maximum(1 - T / 30, 0), None),
        ([2.0], [2.0]),
        ([2.0, 2.1], [2.0, 3.0]),
    ],
    ids=["gap", "flat val", "one bad last point", "warm restarts", "negative", "zero", "one", "two"],
)
def test_healthy_shapes_raise_no_alarm(tmp_path, train, val):
    assert alarms(diagnose(tmp_path, train, val)) == []


def test_noise_alone_seldom_raises_an_alarm(tmp_path):
    rng, raised = np.random.default_rng(0), 0
    for number in range(100):
        length, spread = rng.choice([10, 30, 100, 1000]), rng.choice([0.01, 0.05, 0.2])
        course = 2 * np.exp(-4 * np.arange(length) / length) + 0.3
        train, val = course * rng.lognormal(0, spread, (2, length))
        raised += bool(alarms(diagnose(tmp_path / str(number), train, val + 0.2)))
    assert raised <= 5


def test_overfitting_with_batch_steps_against_epoch_steps(tmp_path):
    batches = np.repeat(FALLING, 50) * np.random.default_rng(0).lognormal(0, 0.3, 2000)
    findings = diagnose(tmp_path, batches, CASES["overfitting"][1])
    assert [(finding.kind, finding.step) for finding in findings] == [("overfitting", 12)]


def test_a_blow_up_is_divergence_and_not_overfitting(tmp_path):
    exploding = CASES["divergence"][0]
    assert alarms(diagnose(tmp_path / "both", exploding, exploding)) == ["divergence"]
    assert alarms(diagnose(tmp_path / "just now", at(FALLING, 39, 1e4))) == ["divergence"]
    assert alarms(diagnose(tmp_path / "at once", 10.0 ** np.arange(5))) == ["divergence"]


def test_a_classifier_that_collapses_to_guessing(tmp_path):
    with quiet_logger(tmp_path) as log:
        for loss in [9.0] + [math.log(10)] * 11:
            log.add_batch("train", np.array([loss]), np.zeros((1, 10)), np.array([1]))
            log.end_epoch()
    (finding,) = load_run(tmp_path).diagnose()
    assert finding.kind == "not_learning"
    assert "guessing among 10 classes gives 2.303" in finding.message


def test_epochs_that_lack_some_ranks_are_a_finding(tmp_path):
    events = []
    for epoch, partial in enumerate([None, "1 of 2 shards only"]):
        record = PassRecord("pass", "val", 0, Trail(epoch), {"count": 4, "partial": partial}, {"loss": 1.0})
        events.append(Event.FromString(Commit(epoch, epoch, epoch, epoch, [record], {}).encode().data[12:-4]))
    append(tmp_path, events)
    (finding,) = load_run(tmp_path).diagnose()
    assert (finding.kind, finding.step, finding.phase) == ("partial", 1, "val")
    assert "1 of 2 shards only" in finding.message
