"""Hugging Face Trainer: call `attach(trainer, "runs/baseline")` before `trainer.train()`."""

import math
import os
from collections.abc import Mapping
from functools import partial, update_wrapper
from typing import Any

import torch
from transformers import Trainer, TrainerCallback, TrainerState, TrainingArguments

from tb_losscurves.capture.metadata_table import FromDataset
from tb_losscurves.capture.phase_data import Extras
from tb_losscurves.capture.previews import Preview
from tb_losscurves.capture.tap import LoaderTap, Origin
from tb_losscurves.capture.torch_private import PrivateHook, uncompiled
from tb_losscurves.format import tags
from tb_losscurves.format.phases import FINAL
from tb_losscurves.format.spellings import TRAIN
from tb_losscurves.integrations.steps import Steps, reopened
from tb_losscurves.logger import LossLogger
from tb_losscurves.writing.lineage import Bookmark

_STATE_KEY = "tb_losscurves"
_HPARAMS = (
    "learning_rate",
    "lr_scheduler_type",
    "weight_decay",
    "warmup_steps",
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "num_train_epochs",
    "seed",
)
_NOT_METRICS = ("loss", "runtime", "samples_per_second", "steps_per_second", "model_preparation_time")


def attach(
    trainer: Trainer,
    log_dir: str | os.PathLike[str] | None = None,
    *,
    preview: Preview = None,
    metadata: Any = None,
    **options: Any,
) -> "LossCurvesCallback":
    """Log `trainer.train()` and later evaluations. `options` are LossLogger's."""
    callback = LossCurvesCallback(trainer, log_dir, Extras(preview, metadata), options)
    trainer.add_callback(callback)
    # A callback is not shown the batches, which data set is evaluated, or an exception.
    for name in ("train", "training_step", "prediction_step", "evaluation_loop", "get_eval_dataloader"):
        method = getattr(trainer, name)
        setattr(trainer, name, update_wrapper(partial(getattr(callback, f"_around_{name}"), method), method))
    return callback


class LossCurvesCallback(TrainerCallback):
    def __init__(self, trainer: Trainer, log_dir: Any, extras: Extras, options: dict[str, Any]) -> None:
        self._trainer, self._log_dir, self._extras, self._options = trainer, log_dir, extras, options
        self._steps: Steps | None = None
        self._hook: PrivateHook | None = None
        self._train_tap: LoaderTap | None = None
        self._evaluation: tuple[str, str, LoaderTap] | None = None  # its prefix, phase and loader
        self._trained: Bookmark | None = None  # set once training has ended
        self._is_evaluating = False
        self._evaluated: Any = (
            None  # the data set, before the Trainer took out the columns that the model lacks
        )
        self._metadata: dict[str, FromDataset] = {}
        self._epoch: int | None = None  # None until the first begins

    @property
    def loss_logger(self) -> LossLogger | None:
        """The logger during `train`, for your own calls."""
        return None if self._steps is None else self._steps.log

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any
    ) -> None:
        self._close()
        self._epoch = self._trained = None
        options: dict[str, Any] = {
            "hparams": {name: getattr(args, name) for name in _HPARAMS}
        } | self._options
        saved: Any = state.stateful_callbacks
        checkpoint = Bookmark.from_state(saved.get(_STATE_KEY), state.global_step)
        log = LossLogger(self._log_dir, **options, _checkpoint=checkpoint)
        saved[_STATE_KEY] = log._bookmark()
        self._open(Steps(log, self._extras, state.global_step, [kwargs["optimizer"]]))

    def on_epoch_begin(
        self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any
    ) -> None:
        assert self._steps is not None
        skips_batches = False
        if self._epoch is None:
            done = state.epoch or 0
            self._epoch = math.floor(done + 1e-9)
            skips_batches = done - self._epoch > 1e-9
            self._steps.note_start(within_an_epoch=skips_batches)
        else:
            # Only now, since evaluation follows on_epoch_end.
            self._steps.end_epoch(self._epoch, is_last=False)
            self._epoch += 1
        # Resumed within an epoch, the Trainer skips batches that the sampler has already given out.
        self._train_tap = None if skips_batches else LoaderTap(kwargs["train_dataloader"])
        if self._train_tap is not None:
            self._train_tap.install()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        assert self._steps is not None
        self._steps.keep_up_with(state.global_step)
        self._steps.end(TRAIN)

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self._stop_listening()

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if self._steps is None or self._evaluation is None:
            return
        prefix, phase, _ = self._evaluation
        for key, value in kwargs["metrics"].items():
            if (name := key.removeprefix(f"{prefix}_")) != key and name not in _NOT_METRICS:
                is_monitored = key == self._options.get("monitor") and self._trained is None
                self._steps.add_metric(key if is_monitored else tags.tag(name, phase), value)
        if self._trained is not None:
            self._close()

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        assert self._steps is not None
        if self._epoch is not None:
            self._steps.end_epoch(self._epoch, is_last=True)
        self._trained = self._close()

    def _around_train(self, train: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return train(*args, **kwargs)
        finally:
            self._close()

    def _around_training_step(
        self, training_step: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """The batch stays open until the next one, or the end of its optimizer's step."""
        counts_items = (args[0] if args else kwargs.get("num_items_in_batch")) is not None
        self._begin(TRAIN, inputs, self._train_tap, counts_items)
        return training_step(model, inputs, *args, **kwargs)

    def _around_prediction_step(
        self, prediction_step: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if self._steps is None or self._evaluation is None or not self._is_evaluating:
            return prediction_step(model, inputs, *args, **kwargs)
        _, phase, tap = self._evaluation
        self._begin(phase, inputs, tap, counts_items=True)
        result = prediction_step(model, inputs, *args, **kwargs)
        self._steps.end(phase, result[0])
        return result

    def _around_get_eval_dataloader(self, get_loader: Any, eval_dataset: Any = None) -> Any:
        own = self._trainer.eval_dataset
        self._evaluated = own if eval_dataset is None else eval_dataset
        if isinstance(eval_dataset, str) and isinstance(own, dict):
            self._evaluated = own[eval_dataset]
        return get_loader(eval_dataset)

    def _around_evaluation_loop(self, evaluation_loop: Any, loader: Any, *args: Any, **kwargs: Any) -> Any:
        if self._trained is not None:
            self._close()
            if kwargs.get("description") == "Evaluation":  # `predict` may have no labels
                self._open(reopened(self._trained, self._extras, self._options))
        if self._steps is None:
            return evaluation_loop(loader, *args, **kwargs)
        prefix = kwargs.get("metric_key_prefix", "eval")
        phase = "train_eval" if prefix == TRAIN else prefix.replace("eval", "val", 1)
        phase = phase if self._trained is None else FINAL + phase
        self._evaluation, self._is_evaluating = (prefix, phase, tap := LoaderTap(loader)), True
        try:
            with tap:
                output = evaluation_loop(loader, *args, **kwargs)
        finally:
            self._is_evaluating = False
        self._steps.end_evaluations(are_final=self._trained is not None)
        return output

    def _begin(self, phase: str, inputs: Any, tap: LoaderTap | None, counts_items: bool) -> None:
        if self._steps is None:
            return
        origin, content = Origin() if tap is None else tap.next_origin(), inputs
        if isinstance(inputs, Mapping):
            content, tokens = dict(inputs), inputs.get("input_ids")  # the Trainer may take the labels out
            if (
                origin.ids is not None
                and isinstance(tokens, torch.Tensor)
                and len(tokens) == 1 < len(origin.ids)
            ):
                origin = Origin()  # the samples were packed into one row
        self._steps.extras = self._extras_of(phase)
        self._steps.begin(phase, content, tap, origin, self._ranks_sharing_a_step() * counts_items)

    def _extras_of(self, phase: str) -> Extras:
        if (metadata := self._extras.metadata) is None or metadata is False:
            return self._extras
        dataset = self._trainer.train_dataset if phase == TRAIN else self._evaluated
        if phase not in self._metadata or self._metadata[phase].dataset is not dataset:
            self._metadata[phase] = FromDataset(metadata, dataset)
        return self._extras._replace(metadata=self._metadata[phase])

    def _ranks_sharing_a_step(self) -> int:
        """0 unless the Trainer takes each batch's loss to be its share of the whole step's."""
        trainer = self._trainer
        is_a_share = getattr(trainer, "loss_is_scaled_for_ga", None)
        if is_a_share is None:
            is_a_share = trainer.model_accepts_loss_kwargs or trainer.compute_loss_func is not None
        if not is_a_share or not trainer.args.average_tokens_across_devices:
            return int(is_a_share)
        return trainer.args.world_size // (trainer.get_tp_size() if hasattr(trainer, "get_tp_size") else 1)

    def _after_forward(self, model: Any, args: tuple, kwargs: dict[str, Any], outputs: Any) -> None:
        if not torch.compiler.is_compiling() and self._steps is not None:
            self._steps.add_named_losses(outputs)

    def _stop_listening(self) -> None:
        if self._train_tap is not None:
            self._train_tap.remove()

    def _open(self, steps: Steps) -> None:
        self._steps, self._hook = steps, PrivateHook(uncompiled(self._trainer.model), self._after_forward)

    def _close(self) -> Bookmark | None:
        self._stop_listening()
        (steps, hook), self._steps, self._hook = (self._steps, self._hook), None, None
        if hook is not None:
            hook.remove()
        return None if steps is None else steps.close()
