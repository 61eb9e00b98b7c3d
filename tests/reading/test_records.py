import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event

from tb_losscurves import load_run, load_runs
from tb_losscurves.analysis.loading import RunCollection
from tb_losscurves.format.folder import RunFolder
from tb_losscurves.format.framing import CHECKSUM, LENGTH, masked_crc
from tb_losscurves.messages import LossCurvesWarning
from tb_losscurves.reading.event_records import BLOCK_BYTES, MAX_RECORD_BYTES
from tests.reading.helpers import FILE, append, keras_scalar, points, records, scalar, write_curves

TEN = [scalar("loss", step, step / 2) for step in range(10)]


def header(length):
    return LENGTH.pack(length) + CHECKSUM.pack(masked_crc(LENGTH.pack(length)))


@given(
    st.lists(
        st.tuples(
            st.sampled_from([scalar, keras_scalar]),
            st.sampled_from(["a", "b/c", "损失", "x" * 110, "y" * 119, "z" * 300]),
            st.integers(0, 300) | st.integers(-(2**63), 2**63 - 1),
            st.floats(width=32),
        ),
        min_size=1,
    )
)
def test_every_point_equals_what_protobuf_reads(tmp_path_factory, logged):
    logged.sort(key=lambda point: point[2])
    folder = tmp_path_factory.mktemp("run")
    append(folder, [make(tag, step, value) for make, tag, step, value in logged])
    curves = {curve.tag: curve for curve in load_run(folder).series.values()}
    assert curves.keys() == {tag for _, tag, _, _ in logged}
    for tag, curve in curves.items():
        steps, values = zip(*((s, v) for _, t, s, v in logged if t == tag), strict=True)
        assert curve.steps.tolist() == list(steps)
        np.testing.assert_array_equal(curve.values, values)
        assert curve.wall_times.tolist() == [1000.0 + step for step in steps]


def test_no_point_is_sampled_away_across_blocks_and_large_records(tmp_path):
    image = Event(step=1)
    image.summary.value.add(tag="picture").image.encoded_image_string = bytes(2 * BLOCK_BYTES)
    events = [scalar("loss", step, step) for step in range(40_000)]
    append(tmp_path, [*events[:30_000], image, *events[30_000:]])
    assert points(load_run(tmp_path)) == [(step, step) for step in range(40_000)]


def test_several_values_in_one_event_and_tensors_of_other_types(tmp_path):
    event = scalar("loss", 3, 0.5)
    double = event.summary.value.add(tag="double").tensor
    double.dtype, double.tensor_content = 2, np.float64(math.pi).tobytes()
    whole = event.summary.value.add(tag="whole").tensor
    whole.dtype = 9
    whole.int64_val.append(7)
    vector = event.summary.value.add(tag="vector").tensor
    vector.dtype = 1
    vector.tensor_shape.dim.add(size=2**40)
    vector.float_val.append(1)
    append(tmp_path, [event])
    table = load_run(tmp_path).curves
    assert dict(zip(table["metric"], table["value"], strict=True)) == {
        "loss": 0.5,
        "double": math.pi,
        "whole": 7,
    }


@pytest.mark.parametrize("offset", [0, 9, 14, -6, -1], ids=["length", "its sum", "time", "value", "sum"])
def test_a_corrupt_record_costs_only_itself(tmp_path, offset):
    spoiled = bytearray(records(TEN[4:5]))
    spoiled[offset] ^= 0x40
    append(tmp_path / "bad", records(TEN[:4]) + spoiled + records(TEN[5:]))
    append(tmp_path / "good", TEN)
    with pytest.warns(LossCurvesWarning, match=f"bad/{FILE} has {len(spoiled)} damaged bytes"):
        runs = load_runs(tmp_path)
    assert [step for step, _ in points(runs["bad"])] == [0, 1, 2, 3, 5, 6, 7, 8, 9]
    assert len(points(runs["good"])) == 10
    assert runs["bad"].problems and not runs["good"].problems


@pytest.mark.parametrize(
    "debris",
    [records(TEN[:1])[:20], header(10**6) + b"torn", bytes(3 * BLOCK_BYTES), header(2**62)],
    ids=["torn", "torn and long", "zeros", "absurd length"],
)
def test_records_after_debris_are_found(tmp_path, debris):
    append(tmp_path, records(TEN[:5]) + debris + records(TEN[5:]))
    with pytest.warns(LossCurvesWarning, match=FILE):
        assert len(points(load_run(tmp_path))) == 10


def test_a_record_over_the_limit_is_skipped_unread(tmp_path):
    path = append(tmp_path, records(TEN[:5]) + header(MAX_RECORD_BYTES + 1))
    with open(path, "r+b") as file:
        file.seek(MAX_RECORD_BYTES + 5, 2)
        file.write(records(TEN[5:]))
    tracemalloc.start()
    with pytest.warns(LossCurvesWarning, match="over the limit of 256 MiB"):
        run = load_run(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(points(run)) == 10
    assert peak < 8 * BLOCK_BYTES


def test_a_file_growing_byte_by_byte_never_shows_half_a_record(tmp_path):
    collection, data = RunCollection(tmp_path), records(TEN[1:4])
    for size in range(1, len(data) + 1):
        append(tmp_path / "run", data[size - 1 : size])
        collection.refresh()
        whole, left_over = divmod(size, len(data) // 3)
        assert (len(points(collection.runs["run"])) if collection.runs else 0) == whole
        assert ["unfinished" in problem for problem in collection.problems] == [True] * bool(left_over)


def test_refresh_reads_only_what_is_new_and_leaves_old_runs_as_they_were(tmp_path):
    append(tmp_path / "growing", TEN)
    append(tmp_path / "done", TEN)
    collection = RunCollection(tmp_path)
    assert collection.refresh()
    before = collection.runs
    assert not collection.refresh()

    added = records([scalar("loss", 10, 9)])
    append(tmp_path / "growing", added)
    progress = []
    assert collection.refresh(lambda done, total: progress.append(done))
    assert progress[:-1] == [len(added)]
    assert collection.runs["done"] is before["done"]
    assert (len(points(before["growing"])), len(points(collection.runs["growing"]))) == (10, 11)


@pytest.mark.parametrize("length", [3, 10, 20])
def test_refresh_notices_replaced_and_deleted_files(tmp_path, length):
    path = append(tmp_path / "run", TEN)
    collection = RunCollection(tmp_path)
    collection.refresh()
    path.unlink()
    write_curves(tmp_path / "run", {"loss": [7] * length})
    collection.refresh()
    assert points(collection.runs["run"]) == [(step, 7) for step in range(length)]
    path.unlink()
    assert collection.refresh()
    assert collection.runs == {}


def test_reading_from_s3_while_a_run_grows(s3_bucket):
    folder = RunFolder.at(f"{s3_bucket}/runs")
    folder.fs.pipe_file(folder.file(f"keras/train/{FILE}"), records(TEN[:5]))
    folder.fs.pipe_file(folder.file(f"keras/validation/{FILE}"), records(TEN))
    folder.fs.pipe_file(folder.file(f"other/{FILE}"), records(TEN))
    folder.fs.pipe_file(folder.file("other/hparams.yaml"), b"lr: 0.1")
    collection = RunCollection(f"{s3_bucket}/runs/")
    collection.refresh()
    assert list(collection.runs) == ["keras", "other"]
    assert collection.runs["other"].hparams == {"lr": 0.1}
    assert len(points(collection.runs["keras"])) == 5

    folder.fs.pipe_file(folder.file(f"keras/train/{FILE}"), records(TEN))
    assert collection.refresh()
    assert points(collection.runs["keras"]) == points(collection.runs["keras"], phase="val")
    assert len(points(load_run(f"{s3_bucket}/runs/other"))) == 10
    with pytest.raises(FileNotFoundError, match="does not exist"):
        load_runs(f"{s3_bucket}/nothing")


def test_a_stores_own_exceptions_cost_no_run_and_are_tried_again(tmp_path, monkeypatch):
    class Unreachable(Exception):
        pass

    def fail(*arguments, **options):
        raise Unreachable("no route")

    folder = RunFolder.at(f"memory://{tmp_path.name}")
    folder.fs.pipe_file(folder.file(FILE), records(TEN[:5]))
    collection = RunCollection(str(folder))
    collection.refresh()
    folder.fs.pipe_file(folder.file(FILE), records(TEN))
    for method in ("find", "cat_file"):
        with monkeypatch.context() as patch:
            patch.setattr(type(folder.fs), method, fail)
            collection.refresh()
        assert "Unreachable: no route" in collection.problems[0]
        assert len(points(*collection.runs.values())) == 5
    collection.refresh()
    assert (len(points(*collection.runs.values())), collection.problems) == (10, [])
