import json
import math
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from pytest import approx
from sklearn import metrics
from torch.utils.data import DistributedSampler

from tb_losscurves import load_run
from tests.helpers import ROOT, classified, logged, torchrun

LOSSES, LOGITS, TARGETS = classified(499)


@pytest.fixture(scope="module", params=[2, 3])
def job(request, tmp_path_factory):
    folder, ranks = tmp_path_factory.mktemp("job"), request.param
    torchrun(ranks, Path(__file__).with_name("ranks_job.py"), cwd=folder)
    reports = [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(ranks)]
    return SimpleNamespace(runs=folder / "runs", ranks=ranks, reports=reports)


def agreed(job, name):
    first, *others = (report[name]["summary"] for report in job.reports)
    assert all(other == first for other in others)
    return first


@pytest.mark.parametrize(
    "name",
    [
        "made_before_the_group",
        "padded",
        "own_ids",
        "uneven",
        "unsharded_on_all",
        "unsharded_on_rank_0",
        "accelerated",
        "tracked_before_accelerate_prepares",
        "once_more_on_other_ranks",
        "a_pass_ended_by_rank_0_alone",
    ],
)
def test_the_numbers_of_one_process(job, name):
    error = (LOGITS.argmax(1) != TARGETS).double().mean().item()
    expected = {
        "loss": approx(LOSSES.mean().item()),
        "top1_error": approx(error),
        "count": 499,
        "partial": None,
        "terms": {},
        "metrics": {"top1_error": approx(error)},
        "holds": None,
    }
    assert agreed(job, name)["phases"]["val"] == expected
    assert job.reports[0][name]["warnings"] == []
    samples = load_run(job.runs / name).samples("val")
    assert (list(map(int, samples.id)), samples.loss.tolist()) == (list(range(499)), approx(LOSSES))


def test_a_long_epochs_rows_and_steps_are_those_of_all_ranks(job):
    train = agreed(job, "long_epoch")["phases"]["train"]
    assert (train["loss"], train["count"]) == (approx(LOSSES.mean().item() + 2), 499)
    run = load_run(job.runs / "long_epoch")
    samples, curve = run.samples("train"), run.curve("step_loss", "train")
    assert (samples.id.tolist(), samples.loss.tolist()) == (list(range(499)), approx(LOSSES + 2))
    assert (
        curve.values.tolist() == approx(samples.groupby("step").loss.mean().tolist())
        and not curve.rank_0_from
    )


def test_ranks_that_share_a_shard_count_it_once(job):
    assert [phase["count"] for phase in agreed(job, "sharing_a_shard")["phases"].values()] == [499, 499]
    assert load_run(job.runs / "sharing_a_shard").samples("train").id.tolist() == list(range(499))


def test_passes_and_metrics_without_epochs(job):
    predictions = LOGITS.argmax(1)
    assert agreed(job, "without_epochs")["phases"]["val"]["metrics"] == approx(
        {
            "top1_error": 1 - metrics.accuracy_score(TARGETS, predictions),
            "macro_f1": metrics.f1_score(TARGETS, predictions, average="macro"),
            "balanced_accuracy": metrics.balanced_accuracy_score(TARGETS, predictions),
            "auc": metrics.roc_auc_score(TARGETS, LOGITS.double().softmax(1), multi_class="ovr"),
        }
    )
    run = load_run(job.runs / "without_epochs")
    assert (run.curve().steps.tolist(), run.curve().values.tolist()) == (
        [2, 4, 6],
        approx([LOSSES.mean().item()] * 3),
    )
    assert run.curve("loss", "train").values.tolist() == [step + (job.ranks - 1) / 2 for step in range(1, 7)]


def test_rank_0_alone_writes(job):
    assert (
        len(logged(job.runs / "padded", "own")) == len(logged(job.runs / "padded/several_a", "several")) == 1
    )
    assert not list(job.runs.glob("*-2"))


def test_deliberate_repeats_count_each_time(job):
    assert agreed(job, "repeated_on_purpose")["phases"]["val"]["count"] == 40 * job.ranks
    assert set(load_run(job.runs / "repeated_on_purpose").samples("val").id) == set(range(5))


def test_large_shares(job):
    assert agreed(job, "large")["phases"]["val"]["count"] == 700_000 * job.ranks
    samples = load_run(job.runs / "large").samples("val")
    assert (samples.id % job.ranks == samples.loss).all()


def test_every_rank_knows_where_a_resumed_run_is(job):
    summary = agreed(job, "resumed")
    assert summary["epoch"] == summary["phases"]["val"]["loss"] == 1


@pytest.mark.parametrize("name", ["one_shard", "ended_on_rank_0", "made_on_rank_0"])
def test_one_ranks_share_is_never_passed_off_as_the_whole(job, name):
    report = job.reports[0][name]
    assert f"of {job.ranks}" in report["summary"]["phases"]["val"]["partial"]
    assert len(report["warnings"]) == 1 and "partial" in report["warnings"][0]
    assert logged(job.runs / name, "partial/val/text_summary")
    assert any(f"of {job.ranks}" in finding.message for finding in load_run(job.runs / name).diagnose())


def test_a_phase_from_rank_0_alone_is_named_where_its_sampler_is_unknown(job):
    (warning,) = job.reports[0]["untracked_on_rank_0"]["warnings"]
    assert f"Only rank 0 of {job.ranks}" in warning


def test_ranks_that_number_epochs_differently_still_meet(job):
    summary = agreed(job, "numbered_differently")
    assert (summary["epoch"], summary["phases"]["val"]["count"]) == (8, 499)
    samples = load_run(job.runs / "numbered_differently").samples("val")
    assert samples.groupby("epoch").size().to_dict() == {4: 499, 8: 499}
    (warning,) = job.reports[0]["numbered_differently"]["warnings"]
    assert "different numbers" in warning


def own_values(folder):
    return [value.simple_value for _, value in logged(folder, "own")]


def test_an_extra_logger_on_rank_0_is_not_taken_for_the_shared_one(job):
    assert agreed(job, "extra_logger_on_rank_0")["phases"]["val"]["count"] == 499
    assert own_values(job.runs / "beside_extra") == [0]


def test_a_folder_for_each_rank_gets_that_ranks_events_and_share(job):
    assert agreed(job, "a_folder_each")["phases"]["val"]["count"] == 499
    for rank in range(job.ranks):
        run = load_run(job.runs / f"each/rank{rank}")
        assert own_values(run.folder.path) == [rank] and job.reports[rank]["a_folder_each"]["warnings"] == []
        share = list(DistributedSampler(range(499), job.ranks, rank))[: len(range(rank, 499, job.ranks))]
        assert run.samples("val").id.tolist() == sorted(share if rank else range(499))
        assert ("partial" in [finding.kind for finding in run.diagnose()]) == bool(rank)


def test_folders_that_differ_by_the_clock_make_one_run(job):
    assert [folder.name for folder in job.runs.glob("clock/*")] == ["12-00-00"]
    assert len(load_run(job.runs / "clock").samples("val")) == 499


def test_a_logger_on_the_last_rank_alone_writes(job):
    assert own_values(job.runs / "last") == [job.ranks - 1]
    (finding,) = load_run(job.runs / "last").diagnose()
    assert f"rank {job.ranks - 1} of {job.ranks}" in finding.message


@pytest.mark.skipif(torch.__version__ < (2, 5), reason="needs the public DTensor")
def test_a_tensor_parallel_loss_gives_its_total(job):
    val = agreed(job, "tensor_parallel")["phases"]["val"]
    assert (val["loss"], val["count"]) == (approx(LOSSES.mean().item() + math.log(3)), 499)


def test_the_example(tmp_path):
    torchrun(2, ROOT / "examples/distributed.py", "--epochs=2", cwd=tmp_path)
    run = load_run(tmp_path / "runs/distributed")
    assert (len(run.samples("train", 1)), len(run.samples("val", 1))) == (1999, 499)
    assert run.best("top1_error").value < 0.3
