import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_losscurves import load_run
from tb_losscurves.format.spellings import meaning
from tests.reading.helpers import write_curves

SPELLINGS = {
    (
        "loss",
        "train",
    ): "Loss/train|train_loss|train/loss|training loss|TrainLoss|trainloss|loss_train|Train/Loss"
    "|train/loss_epoch|data/train_loss|Loss (train)|train-loss|train.loss|Training/Average Loss|losses/train"
    "|train/total_loss|1.Loss/train|Loss/train_loss|train/cost|TRAIN_LOSS|train/lm loss"
    "|train/cross_entropy_1",
    ("loss", "val"): "eval/loss|val_loss|Loss/valid|Validation loss|valLoss|epoch_val_loss|dev/loss|Loss/Eval"
    "|evaluation_loss_vs_iterations|metrics/val/loss|train/val_loss|loss/validation/epoch|ptl/val_loss"
    "|lm loss validation|loss_val_epoch",
    ("loss", "test"): "Loss/test|test_loss|Testing Loss",
    ("accuracy", "val"): "val/acc|Accuracy/val|val_acc_top1|val/acc1|valid/Acc@1|eval/accuracy|val/top1"
    "|epoch_val_sparse_categorical_accuracy|Validation Accuracy (%)",
    ("top1_error", "val"): "val/top1_err|top1_error/val",
    ("mAP", "val"): "mAP/val|val_mAP|val/mAP|valmAP",
    ("box_loss", "train"): "train/box_loss|box_loss_train",
    ("acc5", "val"): "val/acc5",
}


@pytest.mark.parametrize(("tag", "name"), [(t, n) for n, tags in SPELLINGS.items() for t in tags.split("|")])
def test_usual_spellings(tag, name):
    assert meaning(tag)[:2] == name


@pytest.mark.parametrize(
    "tag",
    [
        "lr-AdamW",
        "value_loss",
        "interval",
        "constraint_loss",
        "trainable",
        "retrieval/mAP",
        "train_val_gap",
        "val",
    ],
)
def test_other_tags_keep_their_names(tag):
    assert meaning(tag)[:2] == (tag, "")


def names(folder, logged, **options):
    run = load_run(write_curves(folder, {tag: [1, 2] for tag in logged}), **options)
    return {curve.tag: name for name, curve in run.series.items()}


def test_the_epoch_loss_takes_the_plain_name_from_the_batch_loss(tmp_path):
    assert names(tmp_path, ["train_loss_step", "train_loss_epoch", "val_loss"]) == {
        "train_loss_step": ("train_loss_step", "train"),
        "train_loss_epoch": ("loss", "train"),
        "val_loss": ("loss", "val"),
    }


def test_bare_tags_beside_validation_ones_are_train(tmp_path):
    found = names(tmp_path, ["loss", "acc", "val_loss", "val_acc", "lr"])
    assert [found[tag] for tag in ("loss", "acc", "lr")] == [
        ("loss", "train"),
        ("accuracy", "train"),
        ("lr", ""),
    ]


def test_overrides_win(tmp_path):
    found = names(
        tmp_path, ["objective", "val_loss", "J"], tags={"objective": "loss/val", "J": ("loss", "train")}
    )
    assert found == {"objective": ("loss", "val"), "val_loss": ("val_loss", "val"), "J": ("loss", "train")}
    with pytest.raises(ValueError, match="needs a metric and a phase"):
        load_run(tmp_path, tags={"objective": "loss"})


WORDS = st.sampled_from(["loss", "Loss", "train", "val", "eval", "epoch", "acc", "x", "/", "_", " ", "'"])


@given(st.sets(st.lists(WORDS, min_size=1, max_size=4).map("".join), min_size=1, max_size=12))
def test_two_tags_never_merge(tmp_path_factory, tags):
    assert names(tmp_path_factory.mktemp("run"), tags).keys() == tags


def test_best_knows_which_end_is_good_and_takes_any_spelling(tmp_path):
    values = [0.5, 0.75, 0.25]
    tags = ["val/acc", "val/dice", "val/dice_loss", "val/F1", "val/wer", "val/mystery"]
    run = load_run(write_curves(tmp_path, dict.fromkeys(tags, values)))
    assert [run.best(tag[4:]).step for tag in tags] == [1, 1, 2, 1, 2, 2]
    assert run.best("mystery", "validation", mode="max").step == 1
    assert run.best("top1_error")[:3] == (0.25, 1, 1)
    with pytest.raises(ValueError, match=r"has no bleu in phase 'val'\. It has accuracy/val"):
        run.best("bleu")


def test_a_test_curve_stands_in_for_validation_but_a_single_test_score_does_not(tmp_path):
    tracked = load_run(write_curves(tmp_path / "a", {"Loss/train": [3, 2], "Loss/test": [4, 3]}))
    assert (tracked.best().value, tracked.best().phase) == (3, "test")
    assert load_run(write_curves(tmp_path / "b", {"Loss/train": [3, 2], "test_loss": [4]})).find() is None
