"""Lightning: `Trainer(callbacks=[LossCurvesCallback("runs/baseline")])`."""

import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from torch import nn

from tb_losscurves.capture.previews import Preview
from tb_losscurves.capture.tap import LoaderTap
from tb_losscurves.integrations.steps import Steps
from tb_losscurves.logger import LossLogger
from tb_losscurves.writing.lineage import Bookmark

# Lightning is published under two names, and refuses a callback of the other one.
if not TYPE_CHECKING and "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules:
    from pytorch_lightning import Callback, LightningModule, Trainer
else:
    from lightning.pytorch import Callback, LightningModule, Trainer


class LossCurvesCallback(Callback):
    """Logs `trainer.fit`. `options` are LossLogger's; `hparams` defaults to the module's."""

    def __init__(
        self, log_dir: str | os.PathLike[str] | None = None, *, preview: Preview = None, **options: Any
    ) -> None:
        self._log_dir, self._preview, self._options = log_dir, preview, options
        self._bookmark: dict[str, Any] = {}  # set once a run has begun, here or in a checkpoint
        self._steps: Steps | None = None
        self._taps: dict[int, LoaderTap] = {}
        self._phase = "val"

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
        if stage != "fit":
            return
        process = trainer.strategy.process_dataloader

        # No callback runs between Lightning's making of a loader and its first use.
        def process_and_listen(loader: object) -> object:
            loader = process(loader)
            if id(loader) not in self._taps:
                self._taps[id(loader)] = LoaderTap(loader)
                self._taps[id(loader)].install()
            return loader

        vars(trainer.strategy)["process_dataloader"] = process_and_listen

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        hparams = pl_module.hparams if pl_module._log_hyperparams else None  # logger=False keeps them private
        options: dict[str, Any] = {"hparams": hparams} | self._options
        checkpoint = Bookmark.from_state(self._bookmark, trainer.global_step)
        log = LossLogger(self._log_dir, **options, _checkpoint=checkpoint)
        self._bookmark = log._bookmark()
        self._steps = Steps(log, _criteria(pl_module), self._preview)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        assert self._steps is not None
        self._steps.begin_training(batch_idx > 0, trainer.global_step, trainer.optimizers)
        self._steps.begin("train", batch, self._taps.get(id(trainer.train_dataloader)))

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        assert self._steps is not None
        self._steps.end("train")

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._steps is not None:  # not during the sanity check, nor in trainer.validate
            phase, loader = _validation_phases(trainer.val_dataloaders)[dataloader_idx]
            self._phase = phase
            self._steps.begin(phase, batch, self._taps.get(id(loader)))

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        if self._steps is not None:
            self._steps.end(self._phase, _loss(outputs))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._steps is not None:
            self._steps.end_evaluations()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert self._steps is not None
        self._steps.end_epoch(trainer.current_epoch)
        in_use = [
            trainer.train_dataloader,
            *(loader for _, loader in _validation_phases(trainer.val_dataloaders)),
        ]
        for replaced in self._taps.keys() - map(id, in_use):
            self._taps.pop(replaced).remove()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        vars(trainer.strategy).pop("process_dataloader", None)
        while self._taps:
            self._taps.popitem()[1].remove()
        steps, self._steps = self._steps, None
        if steps is not None:
            steps.close()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.on_train_end(trainer, pl_module)


def _criteria(module: nn.Module) -> list[nn.Module]:
    return [
        child
        for name, child in module.named_children()
        if name in ("criterion", "loss_fn") or type(child).__name__.endswith(("Loss", "Criterion"))
    ]


def _loss(outputs: Any) -> Any:
    return outputs.get("loss") if isinstance(outputs, Mapping) else outputs


def _validation_phases(loaders: Any) -> list[tuple[str, Any]]:
    if isinstance(loaders, Mapping):
        return [
            (name if str(name).startswith("val") else f"val_{name}", loader)
            for name, loader in loaders.items()
        ]
    loaders = loaders if isinstance(loaders, list | tuple) else [loaders]
    return [(f"val_{number}" if number else "val", loader) for number, loader in enumerate(loaders)]
