"""Input past the limits on size, in a process that has less memory than the input would need."""

import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

from tb_losscurves.reading.event_records import MAX_RECORD_BYTES
from tests.helpers import run_code
from tests.history.helpers import log_epochs, random_epochs
from tests.reading.test_records import header

CAPPED = """
    import resource
    import numpy as np, psutil, pytest, torch
    from tb_losscurves import LossLogger, load_run
    from tb_losscurves.dashboard.parameters import BadRequest, parse_query
    from tb_losscurves.format.folder import FormatError

    load_run("sound").samples("train")  # Arrow's threads start before the cap.
    log = LossLogger("new")
    query = "[" + "[]," * 10**7 + "[]]"
    cap = psutil.Process().memory_info().data + 100 * 2**20
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    with pytest.raises(MemoryError):
        np.ones(200 * 2**20, np.uint8)

    with pytest.raises(ValueError, match="the limit is 16,777,216"):
        log.add_batch("train", [1], torch.empty(1, 1).expand(1, 2**33), [0])
    with pytest.raises(ValueError, match="1000 phases"):
        for step in range(10**9):
            log.add_batch(f"step {step}", [1])
    with pytest.warns(UserWarning, match="over the limit of 256 MiB"):
        assert len(load_run("record").samples("train")) == 40
    with pytest.raises(FormatError, match="past the limit"):
        load_run("rows").samples("train")
    with pytest.raises(BadRequest, match="limit of 32,768"):
        parse_query(query)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_refusals_need_little_memory(tmp_path):
    for name in ("sound", "record", "rows"):
        log_epochs(tmp_path / name, random_epochs(40, 1))
    with open(next(tmp_path.glob("record/*tfevents*")), "ab") as file:
        file.write(header(MAX_RECORD_BYTES + 1))
        file.truncate(file.tell() + MAX_RECORD_BYTES + 5)
    (samples,) = tmp_path.glob("rows/samples/*/*.parquet")
    pq.write_table(pq.ParquetFile(samples).read().take(np.zeros(2**22, int)), samples, row_group_size=2**22)
    run_code(CAPPED, tmp_path)
