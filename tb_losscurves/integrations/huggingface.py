"""Hugging Face Trainer: call `attach(trainer, "runs/baseline")` before `trainer.train()`."""

import math
import os
from functools import partial, update_wrapper
from typing import Any

from transformers import Trainer, TrainerCallback, TrainerState, TrainingArguments

from tb_losscurves.capture.previews import Preview
from tb_losscurves.capture.tap import LoaderTap
from tb_losscurves.integrations.steps import Steps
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


def attach(
    trainer: Trainer,
    log_dir: str | os.PathLike[str] | None = None,
    *,
    preview: Preview = None,
    **options: Any,
) -> "LossCurvesCallback":
    """Log `trainer.train()`. `options` are LossLogger's; `hparams` defaults to the main training arguments."""
    callback = LossCurvesCallback(trainer, log_dir, preview, options)
    trainer.add_callback(callback)
    # A callback is shown neither the batches nor the losses.
    for name in ("compute_loss", "evaluation_loop"):
        method = getattr(trainer, name)
        setattr(trainer, name, update_wrapper(partial(getattr(callback, f"_around_{name}"), method), method))
    return callback


class LossCurvesCallback(TrainerCallback):
    def __init__(self, trainer: Trainer, log_dir: Any, preview: Preview, options: dict[str, Any]) -> None:
        self._trainer, self._log_dir, self._preview, self._options = trainer, log_dir, preview, options
        self._steps: Steps | None = None
        self._phase = "train"
        self._tap: LoaderTap | None = None
        self._epoch: int | None = None  # None until the first begins

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any
    ) -> None:
        self._close()
        self._epoch = None
        options: dict[str, Any] = {
            "hparams": {name: getattr(args, name) for name in _HPARAMS}
        } | self._options
        saved: Any = state.stateful_callbacks
        checkpoint = Bookmark.from_state(saved.get(_STATE_KEY), state.global_step)
        log = LossLogger(self._log_dir, **options, _checkpoint=checkpoint)
        saved[_STATE_KEY] = log._bookmark()
        self._steps = Steps(log, [], self._preview)

    def on_epoch_begin(
        self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any
    ) -> None:
        assert self._steps is not None
        skips_batches = False
        if self._epoch is None:
            done = state.epoch or 0
            self._epoch = math.floor(done + 1e-9)
            skips_batches = done - self._epoch > 1e-9
            self._steps.begin_training(skips_batches, state.global_step, [kwargs["optimizer"]])
        else:
            self._steps.end_epoch(self._epoch)  # only now, since evaluation follows on_epoch_end
            self._epoch += 1
        # Resumed within an epoch, the Trainer skips batches that the sampler has already given out.
        self._tap = None if skips_batches else LoaderTap(kwargs["train_dataloader"])
        if self._tap is not None:
            self._tap.install()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        assert self._steps is not None
        self._steps.end("train")

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self._stop_listening()

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        assert self._steps is not None
        if self._epoch is not None:
            self._steps.end_epoch(self._epoch)
        self._close()

    def _around_compute_loss(
        self, compute_loss: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if self._steps is None or self._epoch is None:
            return compute_loss(model, inputs, *args, **kwargs)
        # A training batch stays open for its backward pass.
        self._steps.begin(
            self._phase, dict(inputs), self._tap, self._shared_by(kwargs.get("num_items_in_batch"))
        )
        result = compute_loss(model, inputs, *args, **kwargs)
        if self._phase != "train":
            self._steps.end(self._phase, result[0] if isinstance(result, tuple) else result)
        return result

    def _shared_by(self, num_items_in_batch: Any) -> int:
        trainer = self._trainer
        if num_items_in_batch is None or not (trainer.model_accepts_loss_kwargs or trainer.compute_loss_func):
            return 0
        return trainer.args.world_size if trainer.args.average_tokens_across_devices else 1

    def _around_evaluation_loop(self, evaluation_loop: Any, loader: Any, *args: Any, **kwargs: Any) -> Any:
        if self._steps is None or self._epoch is None:
            return evaluation_loop(loader, *args, **kwargs)
        training = self._phase, self._tap
        prefix = kwargs.get("metric_key_prefix", "eval")
        self._phase = "train_eval" if prefix == "train" else prefix.replace("eval", "val", 1)
        self._tap = LoaderTap(loader)
        try:
            with self._tap:
                output = evaluation_loop(loader, *args, **kwargs)
            self._steps.end_pass(self._phase)
            return output
        finally:
            self._phase, self._tap = training

    def _stop_listening(self) -> None:
        if self._tap is not None:
            self._tap.remove()

    def _close(self) -> None:
        self._stop_listening()
        steps, self._steps = self._steps, None
        if steps is not None:
            steps.close()
