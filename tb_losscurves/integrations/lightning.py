"""Lightning: `Trainer(callbacks=[LossCurvesCallback("runs/baseline")])`."""

import os
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from torch import nn

from tb_losscurves.capture.phase_data import Extras
from tb_losscurves.capture.previews import Preview
from tb_losscurves.capture.tap import LoaderTap, Origin
from tb_losscurves.format.phases import FINAL
from tb_losscurves.format.spellings import TEST, TRAIN, VAL
from tb_losscurves.integrations.deliveries import Delivery, ReportingLoader
from tb_losscurves.integrations.steps import Steps, reopened
from tb_losscurves.logger import LossLogger
from tb_losscurves.writing.lineage import Bookmark

# Lightning is published under two names, and refuses a callback of the other one.
if not TYPE_CHECKING and "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules:
    from pytorch_lightning import Callback, LightningModule, Trainer
else:
    from lightning.pytorch import Callback, LightningModule, Trainer


class LossCurvesCallback(Callback):
    """Logs `trainer.fit` and later evaluations. `options` are LossLogger's."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        *,
        preview: Preview = None,
        metadata: Any = None,
        **options: Any,
    ) -> None:
        self._log_dir, self._extras, self._options = log_dir, Extras(preview, metadata), options
        self._bookmark: dict[str, Any] = {}  # set once a run has begun, here or in a checkpoint
        self._steps: Steps | None = None
        self._deliveries: dict[int, Delivery] = {}  # since the last step
        self._trained: Bookmark | None = None  # set once `fit` has ended
        self._phase = VAL
        self._metrics_before: dict[str, Any] = {}

    @property
    def loss_logger(self) -> LossLogger | None:
        """The logger during `fit`, for your own `add_batch` and `add_scalar` calls."""
        return None if self._steps is None else self._steps.log

    def state_dict(self) -> dict[str, Any]:
        return self._bookmark

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._bookmark = state_dict

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: Any) -> None:
        self._bookmark = {}  # this one may have been saved without the callback

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            self._trained = None
        elif stage == "predict" or self._trained is None:
            return
        process = trainer.strategy.process_dataloader

        # No callback runs between Lightning's making of a loader and its first use.
        def process_and_listen(loader: object) -> object:
            loader = process(loader)
            return ReportingLoader(loader, self._deliveries) if LoaderTap(loader).has_ids else loader

        vars(trainer.strategy)["process_dataloader"] = process_and_listen

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        hparams = pl_module.hparams if pl_module._log_hyperparams else None  # logger=False keeps them private
        options: dict[str, Any] = {"hparams": hparams} | self._options
        checkpoint = Bookmark.from_state(self._bookmark, trainer.global_step)
        log = LossLogger(self._log_dir, **options, _checkpoint=checkpoint)
        self._bookmark = log._bookmark()
        self._open(Steps(log, self._extras, trainer.global_step, trainer.optimizers), pl_module)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        assert self._steps is not None
        self._steps.note_start(within_an_epoch=batch_idx > 0)
        self._begin(TRAIN, batch, is_of_one_loader=len(list(_leaves(trainer.train_dataloader))) == 1)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        assert self._steps is not None
        self._steps.keep_up_with(trainer.global_step)
        self._steps.add_named_losses(outputs)
        self._steps.end(TRAIN)
        self._deliveries.clear()  # a batch that is None has no start

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._metrics_before = dict(trainer.callback_metrics)
        if self._trained is not None:
            self._open(reopened(self._trained, self._extras, self._options), pl_module)

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._steps is None:  # before any training
            return
        role, given, lengths = (
            (TEST, trainer.test_dataloaders, trainer.num_test_batches)
            if trainer.testing
            else (VAL, trainer.val_dataloaders, trainer.num_val_batches)
        )
        loaders = list(_leaves(given))
        name, loader = loaders[dataloader_idx]
        are_combined = isinstance(lengths, list) and len(lengths) < len(loaders)
        are_combined |= bool(self._deliveries.keys() - {id(loader)})
        phase = (
            role if are_combined or name in ("", "0") else name if name.startswith(role) else f"{role}_{name}"
        )
        self._phase = phase if self._trained is None else FINAL + phase
        self._begin(self._phase, batch, is_of_one_loader=not are_combined)

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        if self._steps is not None:
            self._steps.add_named_losses(outputs)
            self._steps.end(self._phase, outputs.get("loss") if isinstance(outputs, Mapping) else outputs)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._steps is not None:
            self._steps.end_evaluations(are_final := self._trained is not None)
            for name, value in () if are_final else trainer.callback_metrics.items():
                if value is not self._metrics_before.get(name):
                    self._steps.add_metric(name, value)

    on_test_start, on_test_end = on_validation_start, on_validation_end
    on_test_batch_start, on_test_batch_end = on_validation_batch_start, on_validation_batch_end

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert self._steps is not None
        is_last = (
            trainer.max_epochs == trainer.current_epoch + 1 or 0 <= trainer.max_steps <= trainer.global_step
        )
        self._steps.end_epoch(trainer.current_epoch, is_last)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        vars(trainer.strategy).pop("process_dataloader", None)
        self._deliveries.clear()
        steps, self._steps = self._steps, None
        if steps is not None:
            self._trained = steps.close()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.on_train_end(trainer, pl_module)

    def _open(self, steps: Steps, module: LightningModule) -> None:
        self._steps = steps
        for criterion in _criteria(module):
            steps.watch_criterion(criterion)
        self._deliveries.clear()

    def _begin(self, phase: str, batch: Any, is_of_one_loader: bool) -> None:
        """A batch that joins those of several loaders has no ids, since its loss may be of any of them."""
        assert self._steps is not None
        tap, origin = next(iter(self._deliveries.values()), None) or (None, Origin())
        self._deliveries.clear()
        self._steps.begin(phase, batch, *((tap, origin) if is_of_one_loader else (None, Origin())))


def _criteria(module: nn.Module) -> list[nn.Module]:
    return [
        child
        for name, child in module.named_children()
        if name in ("criterion", "loss_fn") or type(child).__name__.endswith(("Loss", "Criterion"))
    ]


def _leaves(loaders: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each loader in Lightning's order, named by the keys and places that lead to it."""
    if not isinstance(loaders, Mapping | list | tuple):
        yield name, loaders
        return
    for key, each in loaders.items() if isinstance(loaders, Mapping) else enumerate(loaders):
        yield from _leaves(each, f"{name}_{key}" if name else str(key))
