import io

import numpy as np
import pandas as pd
import pytest

from tb_losscurves.figures.data_map import data_map
from tests.history.helpers import log_epochs, random_epochs


def drawn_axes(dynamics):
    figure = data_map(dynamics, r"a title that is not maths: $\nonsense$")
    figure.savefig(io.BytesIO(), dpi=30)
    return figure.axes[0]


def test_each_sample_is_a_dot_at_its_variability_and_confidence(tmp_path):
    dynamics = log_epochs(tmp_path, random_epochs()).dynamics("train")
    np.testing.assert_array_equal(
        drawn_axes(dynamics).collections[0].get_offsets(), dynamics[["variability", "confidence"]]
    )


@pytest.mark.parametrize("epochs", [1, 3])
def test_a_large_set_is_counted_whole(tmp_path, epochs):
    dynamics = log_epochs(tmp_path, random_epochs(6000, epochs)).dynamics("train")
    assert drawn_axes(dynamics).collections[0].get_array().sum() == 6000


def test_without_scores_it_shows_the_loss_and_says_what_is_missing():
    axes = drawn_axes(pd.DataFrame({"mean_loss": [1, 2, np.nan], "loss_std": [0, 1, np.nan]}))
    assert axes.get_ylabel() == "mean loss"
    assert axes.get_title() == "2 samples; 1 more were never finite"
    with pytest.raises(ValueError, match=r"Run\.dynamics"):
        data_map(pd.DataFrame({"id": [1]}))
