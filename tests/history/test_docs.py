import re
from pathlib import Path

import numpy as np

from tests.history.helpers import log_epochs, random_epochs


def test_the_duckdb_query_agrees_with_dynamics_on_a_resumed_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "samples.md").read_text(encoding="utf-8")
    query = re.search(r"```python\n(import duckdb.*?)```", page, re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    epochs = random_epochs()
    log_epochs("runs/baseline", epochs)
    namespace = {"run": log_epochs("runs/baseline", epochs[:2], first=2, resume=True)}
    exec(query, namespace)
    expected = namespace["run"].dynamics("train").nlargest(20, "mean_loss")
    np.testing.assert_allclose(namespace["worst"], expected[["id", "mean_loss", "visits"]], rtol=1e-6)
