import copy
import json
import random
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event

from tb_losscurves import RunCollection
from tb_losscurves.analysis.samples import NotRecorded
from tb_losscurves.format.folder import FORMAT_KEY, FormatError
from tb_losscurves.format.framing import frame
from tb_losscurves.format.tags import JOURNAL
from tb_losscurves.writing import sample_writer
from tests.history.fuzz import ask_everything
from tests.history.helpers import log_epochs, random_epochs


def sample_files(run):
    return sorted(Path(run.folder.path).glob("samples/*/*.parquet"))


def test_hardest_reads_one_epoch(tmp_path):
    run = log_epochs(tmp_path, random_epochs(), flush_every=1)
    expected = run.hardest("train", epoch=2)
    for number, file in enumerate(sample_files(run)):
        if number != 2:
            file.unlink()
    assert run.hardest("train", epoch=2).equals(expected)
    with pytest.raises(FormatError, match=r"00000005\.parquet is gone"):
        run.dynamics("train")


@pytest.mark.parametrize("name", [None, "{:06}".format])
def test_a_history_reads_only_the_row_groups_that_hold_it(tmp_path, name):
    run = log_epochs(tmp_path, random_epochs(70_000, 2, name=name), flush_every=1)
    for file in sample_files(run):
        content = bytearray(file.read_bytes())
        content[pq.read_metadata(file).row_group(0).column(3).data_page_offset + 200] ^= 0xFF
        file.write_bytes(content)
    early, late = (name(each) if name else each for each in (5, 69_000))
    assert run.history("train", late)["epoch"].tolist() == [0, 1]
    with pytest.raises(FormatError, match="CRC"):
        run.history("train", early)


def test_a_run_on_s3(s3_bucket):
    run = log_epochs(f"{s3_bucket}/run", random_epochs(), flush_every=3)
    assert run.history("train", 3)["loss"].mean() == pytest.approx(run.dynamics("train")["mean_loss"][3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.replace_schema_metadata({FORMAT_KEY: "3"}), "format 3.*Upgrade"),
        (lambda table: table.replace_schema_metadata({}), "no format version"),
        (lambda table: table.drop_columns("rival"), "column is missing"),
        (
            lambda table: table.set_column(
                table.column_names.index("loss"), "loss", table["loss"].cast(pa.string())
            ),
            "unexpected column 'loss'",
        ),
        (
            lambda table: table.set_column(
                table.column_names.index("loss"), "loss", pa.nulls(len(table), pa.float32())
            ),
            "values are missing",
        ),
        (lambda table: table.slice(1), "rows that it does not hold"),
        (lambda table: table.take([0] * (2**20 + 1)), "past the limit"),
    ],
)
def test_a_foreign_file_is_refused_by_name(tmp_path, change, message):
    run = log_epochs(tmp_path, random_epochs(epochs=1))
    (file,) = sample_files(run)
    pq.write_table(change(pq.ParquetFile(file).read()), file, row_group_size=2**21)
    with pytest.raises(FormatError, match=message) as refusal:
        run.samples("train")
    assert file.name in str(refusal.value)


def test_damaged_journal_entries_are_answered_or_refused(tmp_path):
    run = log_epochs(tmp_path, random_epochs(), flush_every=3)
    rng, skipped, refused = random.Random(0), 0, 0
    values = [None, -1, 0, 1, 39, 2**31, 2**39, 2**63, 10**400, 1.5, float("nan"), "../x", [1], {}, True]
    file = next(tmp_path.glob("*tfevents*"))
    written = list(map(Event.FromString, RawEventFileLoader(str(file)).Load()))
    for _ in range(150):
        events = copy.deepcopy(written)
        text = rng.choice([v.tensor.string_val for e in events for v in e.summary.value if v.tag == JOURNAL])
        entry = json.loads(text[0])
        (record,) = entry["records"]
        record[rng.choice([*record, "file", "rows", "start", "previews", "holds"])] = rng.choice(values)
        entry["epoch"] = rng.choice([entry["epoch"]] * 6 + [None, -3, 2**61, 2**70])
        text[0] = json.dumps(entry).encode()
        file.write_bytes(b"".join(frame(event.SerializeToString()) for event in events))
        collection = RunCollection(run.folder.path)
        collection.refresh()
        answers = ask_everything(*collection.runs.values())
        skipped += bool(collection.problems)
        refused += any(isinstance(answer, FormatError | NotRecorded) for answer in answers)
    assert skipped > 30 and refused > 3 and skipped + refused < 150


def test_mutated_files_are_answered_or_refused(tmp_path):
    # In a process of its own, since a crash in Arrow would end this one.
    command = [sys.executable, "-m", "tests.history.fuzz", tmp_path, "400"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr


def test_reading_samples_does_not_import_torch(tmp_path):
    log_epochs(tmp_path, random_epochs())
    script = (
        "import sys; from tb_losscurves import load_run; run = load_run(sys.argv[1]);"
        "assert 'pandas' not in sys.modules; run.suspects(); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@pytest.mark.parametrize("flush_every", [1, 3])
def test_a_history_is_whole_wherever_row_groups_end(tmp_path, monkeypatch, flush_every):
    monkeypatch.setattr(sample_writer, "ROW_GROUP", 3)
    epochs = random_epochs(12, 3, choose=lambda rng: rng.integers(12, size=40), name="é{}".format)
    run = log_epochs(tmp_path, epochs, flush_every=flush_every)
    for name, rows in run.samples("train").groupby("id"):
        assert run.history("train", name).equals(rows.reset_index(drop=True))
