"""The Hugging Face adapter logs what the Trainer trains on, at the Trainer's own steps."""

import copy
import os
from unittest import mock

import pytest
import torch
import transformers
from pytest import approx

from tb_losscurves import load_run
from tb_losscurves.integrations.huggingface import attach
from tests.helpers import ROOT, run_python
from tests.hooks.test_frameworks import tiny

pytestmark = pytest.mark.filterwarnings("error::tb_losscurves.messages.LossCurvesWarning")
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


@pytest.fixture(autouse=True)
def own_environment():
    """Older TrainingArguments switch compiling on for the whole process."""
    with mock.patch.dict(os.environ):
        yield


def settings(folder, kind=transformers.TrainingArguments, **options):
    defaults = {
        "per_device_train_batch_size": 4,
        "num_train_epochs": 1,
        "learning_rate": 0.01,
        "eval_strategy": "steps",
        "eval_steps": 2,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "use_cpu": True,
        "disable_tqdm": True,
    }
    return kind(str(folder / "checkpoints"), **defaults | options)


def trained(folder, trainer, **options):
    attach(trainer, folder / "run", figure_every=0, **options)
    trainer.train()
    return load_run(folder / "run")


def own(trainer, key):
    return {entry["step"]: entry[key] for entry in trainer.state.log_history if key in entry}


def points(run, metric, phase):
    curve = run.curve(metric, phase)
    return dict(zip(curve.steps.tolist(), curve.values.tolist(), strict=True))


def assert_trainers_own_losses(run, trainer):
    assert points(run, "step_loss", "train") == approx(own(trainer, "loss"), rel=1e-3)
    assert points(run, "step_loss", "val") == approx(own(trainer, "eval_loss"), rel=1e-4)


def test_one_epoch_is_shown_by_step_with_every_evaluation_and_any_metric(tmp_path):
    model, data = tiny("classifier")
    scores = iter([0.2, 0.9, 0.5, 0.4])
    trainer = transformers.Trainer(
        model,
        settings(tmp_path, eval_on_start=True, max_grad_norm=0),
        train_dataset=data,
        eval_dataset=data,
        compute_metrics=lambda _: {"bleu": next(scores)},
    )
    run = trained(tmp_path, trainer, monitor="bleu/val")
    assert_trainers_own_losses(run, trainer)
    assert list(points(run, "loss", "val")) == [0, 2, 4, 6] and run.best()[:3] == (approx(0.9), 2, None)
    assert list(points(run, "lr", "train")) == list(points(run, "grad_norm", "train")) == list(range(1, 7))
    assert run.samples("train").id.tolist() == list(range(21))


@pytest.mark.parametrize("strategy", ["no", "steps", "epoch"])
def test_an_evaluation_after_training_joins_the_run(tmp_path, strategy):
    model, data = tiny("classifier")
    arguments = settings(tmp_path, eval_strategy=strategy)
    trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data[:16])
    before = trained(tmp_path, trainer)
    final = trainer.evaluate(data[8:16])["eval_loss"]
    trainer.predict([{"input_ids": row["input_ids"]} for row in data])
    run = load_run(tmp_path / "run")
    assert points(run, "step_loss", "final_val") == {6: approx(final)} and len(run.samples("final_val")) == 8
    assert points(run, "loss", "train") == points(before, "loss", "train") and run.hparams == before.hparams
    assert run.best().value == approx(final if strategy == "no" else before.best().value)


class Focal(transformers.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        chances = outputs.logits.log_softmax(1).gather(1, inputs["labels"][:, None])
        loss = (-((1 - chances.exp()) ** 2) * chances).mean()
        return (loss, outputs) if return_outputs else loss


def experts():
    config = transformers.MixtralConfig(
        vocab_size=20, num_key_value_heads=1, output_router_logits=True, router_aux_loss_coef=0.5, **SIZES
    )
    return transformers.MixtralForCausalLM(config), tiny("language model")[1]


CASES = {
    "a loss of its own": (Focal, lambda: tiny("classifier"), {}),
    "label smoothing": (transformers.Trainer, lambda: tiny("classifier"), {"label_smoothing_factor": 0.1}),
    "smoothed tokens": (
        transformers.Trainer,
        lambda: tiny("language model"),
        {"label_smoothing_factor": 0.1},
    ),
    "experts": (transformers.Trainer, experts, {}),
    "compiled": (
        transformers.Trainer,
        lambda: tiny("language model"),
        {"torch_compile_backend": "aot_eager"},
    ),
}


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize("name", CASES)
def test_the_loss_is_the_one_that_the_trainer_trains_on(tmp_path, name, accumulation):
    kind, make, options = CASES[name]
    model, data = make()
    arguments = settings(tmp_path, gradient_accumulation_steps=accumulation, **options)
    trainer = kind(model, arguments, train_dataset=data[:16], eval_dataset=data[:8])
    run = trained(tmp_path, trainer)
    assert_trainers_own_losses(run, trainer)
    assert (run.find("loss.aux_loss", "train") is not None) == (name == "experts")


def test_a_compiled_model_stays_one_graph(tmp_path):
    (model, data), graphs = tiny("classifier"), []
    model.config.problem_type = "single_label_classification"  # or the model sets it, and is compiled again
    torch.compiler.reset()
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    arguments = settings(tmp_path, eval_strategy="no", remove_unused_columns=False)
    trainer = transformers.Trainer(compiled, arguments, train_dataset=data[:16])
    assert points(trained(tmp_path, trainer), "step_loss", "train") == approx(own(trainer, "loss"), rel=1e-3)
    assert len(graphs) == 1


def test_generation_and_scoring_the_training_set(tmp_path):
    class ScoreTrainingSet(transformers.TrainerCallback):
        def on_epoch_end(self, *_, **__):
            trainer.evaluate(data[:4], metric_key_prefix="train")

    config = transformers.T5Config(
        vocab_size=20, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=1, decoder_start_token_id=0
    )
    data = [{"input_ids": row["input_ids"], "labels": row["input_ids"]} for row in tiny("classifier")[1]]
    options = {"predict_with_generate": True, "generation_max_length": 3}
    trainer = transformers.Seq2SeqTrainer(
        transformers.T5ForConditionalGeneration(config),
        settings(tmp_path, transformers.Seq2SeqTrainingArguments, **options),
        train_dataset=data,
        eval_dataset=data[:16],
        compute_metrics=lambda _: {},
        callbacks=[ScoreTrainingSet()],
    )
    run = trained(tmp_path, trainer)
    assert_trainers_own_losses(run, trainer)
    assert (len(run.samples("train")), len(run.samples("train_eval"))) == (21, 4)


def test_the_loss_is_the_mean_over_tokens_where_the_trainers_is_not(tmp_path):
    model, data = tiny("language model")
    arguments = settings(tmp_path, learning_rate=0, eval_strategy="epoch")
    trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data)
    run, exact = trained(tmp_path, trainer), model(**torch.utils.data.default_collate(data)).loss.item()
    assert [run.curve("loss", phase).values.item() for phase in ("train", "val")] == approx([exact] * 2)
    assert own(trainer, "eval_loss")[6] != approx(exact, rel=0.001)


def without_first_labels(trainer):
    """They are never predicted, so no loss changes. But older Trainers count them, and report less than the mean."""
    collate = trainer.data_collator

    def masked(rows):
        batch = collate(rows)
        batch["labels"][:, 0] = -100
        return batch

    trainer.data_collator = masked
    return trainer


def test_lora_trains_to_the_same_weights(tmp_path, tiny_pretrained):
    peft = pytest.importorskip("peft")
    base, data = transformers.AutoModelForCausalLM.from_pretrained(tiny_pretrained), tiny("language model")[1]
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, task_type="CAUSAL_LM"))
    plain, logged = (
        without_first_labels(
            transformers.Trainer(each, settings(tmp_path), train_dataset=data, eval_dataset=data[:8])
        )
        for each in (copy.deepcopy(model), model)
    )
    plain.train()
    run = trained(tmp_path, logged)
    assert_trainers_own_losses(run, logged)
    assert all(map(torch.equal, plain.model.parameters(), logged.model.parameters()))
    assert run.samples("train").id.tolist() == list(range(21)) and "loss" in run.samples("train")


@pytest.fixture(scope="module")
def tiny_pretrained(tmp_path_factory):
    """A random model whose tokens are bytes."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    symbols = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    bytewise = Tokenizer(models.BPE({symbol: number for number, symbol in enumerate(symbols)}, []))
    bytewise.pre_tokenizer, bytewise.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    folder = tmp_path_factory.mktemp("model")
    names = ["input_ids", "attention_mask"]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=bytewise, eos_token="<end>", model_input_names=names
    )
    tokenizer.save_pretrained(folder)
    config = transformers.LlamaConfig(vocab_size=len(symbols), num_key_value_heads=1, eos_token_id=0, **SIZES)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("packing", [False, True])
def test_trls_supervised_trainer(tmp_path, tiny_pretrained, packing):
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    data = datasets.Dataset.from_dict({"text": ["word " * (1 + number % 5) for number in range(40)]})
    options = {"packing": packing, "max_length": 32, "bf16": False, "gradient_accumulation_steps": 2}
    arguments = settings(tmp_path, trl.SFTConfig, per_device_eval_batch_size=64, **options)
    trainer = trl.SFTTrainer(tiny_pretrained, arguments, train_dataset=data, eval_dataset=data)
    assert_trainers_own_losses(trained(tmp_path, without_first_labels(trainer)), trainer)


def test_the_example(tmp_path, tiny_pretrained):
    arguments = f"--model={tiny_pretrained}", "--texts=48", "--evaluate-every=3"
    printed = run_python(ROOT / "examples/fine_tune.py", *arguments, cwd=tmp_path).stdout
    run = load_run(tmp_path / "runs/fine_tune")
    assert (
        run.curve("perplexity", "val").steps.tolist() == [0, 3, 6]
        and len(run.curve("loss", "train").steps) == 6
    )
    assert "Perplexity went from" in printed and all(
        run.hardest(phase, 1).text.item().endswith(".") for phase in ("train", "val")
    )


def test_a_data_sets_columns_can_be_named(tmp_path):
    import datasets

    model, rows = tiny("classifier")
    data = datasets.Dataset.from_list([row | {"source": "ab"[place % 2]} for place, row in enumerate(rows)])
    data = data.cast_column("labels", datasets.ClassLabel(names=["no", "yes"]))
    held_out = {"odd": data.select(range(1, 21, 2)), "all": data}
    trainer = transformers.Trainer(
        model, settings(tmp_path, eval_strategy="epoch"), train_dataset=data, eval_dataset=held_out
    )
    attach(trainer, tmp_path / "run", metadata=["source"])
    trainer.train()
    run = load_run(tmp_path / "run")
    assert run.by_slice("train", "source")["count"].tolist() == [11, 10] and run.class_names == ["no", "yes"]
    assert run.by_slice("val_odd", "source")[["source", "count"]].to_numpy().tolist() == [["b", 10]]
