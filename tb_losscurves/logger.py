"""LossLogger: a SummaryWriter that also logs exact epoch curves, per-sample losses and figures."""

import os
import posixpath
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from multiprocessing.util import Finalize
from typing import Any, overload

import numpy as np
import torch
from torch.utils.tensorboard import FileWriter, SummaryWriter, summary

from tb_losscurves.accumulate.arrays import as_array, to_host
from tb_losscurves.accumulate.metrics import METRICS
from tb_losscurves.accumulate.shapes import TASKS, Hints
from tb_losscurves.capture.phase_data import Extras
from tb_losscurves.capture.previews import Preview
from tb_losscurves.capture.recorder import Recorder
from tb_losscurves.capture.tracking import Item, TrackedLoader
from tb_losscurves.capture.watching import Watched
from tb_losscurves.format.credentials import mask_all
from tb_losscurves.format.folder import RunFolder
from tb_losscurves.format.hparams import flatten
from tb_losscurves.format.monitor import Monitor
from tb_losscurves.messages import as_reason, warn
from tb_losscurves.ranks.exchange import find_rank
from tb_losscurves.writing.class_names import as_class_names
from tb_losscurves.writing.encoding import SHARED_CHARTS, image_summary
from tb_losscurves.writing.event_route import EventRoute, RoutedWriter
from tb_losscurves.writing.lineage import Bookmark
from tb_losscurves.writing.retention import Retention
from tb_losscurves.writing.run_output import Request, RunOutput
from tb_losscurves.writing.session import Session
from tb_losscurves.writing.summary import EpochSummary

Points = tuple[Any, Any]


class LossLogger(SummaryWriter):
    """Logs a training run. It replaces a SummaryWriter in place.

    Args:
        log_dir: A folder or fsspec URL. If it holds a run, the next free sibling is used.
        purge_step: Continue the run in `log_dir` from this step, as with a SummaryWriter.
        hparams: A dict, dataclass or namespace, nested as you like. Credentials are masked.
        resume: Continue the run in `log_dir`, with its epoch count and best loss.
        task: "multiclass", "binary", "multilabel" or "regression", where the tensors do not show it.
        class_names: A name for each class: a sequence, or a mapping between names and numbers.
        figure_every: Epochs between figures, or 0 for none. By default they take about 2% of the time.
        metrics: Names of more metrics to log, such as "macro_f1", "auc" or "perplexity".
        monitor: What decides `is_best`: a phase, or "metric/phase". By default the validation loss.
        mode: "min" or "max", where the monitored metric's name does not tell which is better.
        ignore_index: The target of positions that do not count. By default -100.
        class_dim: Which dimension of dense outputs holds the classes, where the shapes do not show it.
        from_logits: Whether binary scores are logits or probabilities. By default their values tell.
        store_samples: False keeps no per-sample records, and a fraction keeps that share of the ids.
        store_every: Epochs between stored per-sample records.
        distributed: False keeps this logger to its own process in a torch.distributed job.
    """

    file_writer: Any

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
        *,
        hparams: Any = None,
        resume: bool = False,
        task: str | None = None,
        class_names: Sequence[str] | Mapping[Any, Any] | None = None,
        figure_every: int | None = None,
        metrics: Iterable[str] = (),
        monitor: str | None = None,
        mode: str | None = None,
        ignore_index: int | None = None,
        class_dim: int | None = None,
        from_logits: bool | None = None,
        store_samples: bool | float = True,
        store_every: int = 1,
        distributed: bool = True,
        _checkpoint: Bookmark | None = None,  # the adapters' own
    ) -> None:
        if task is not None and task not in TASKS:
            raise ValueError(f"task must be one of {', '.join(TASKS)}, not {task!r}.")
        if class_dim not in (None, 1, -1):
            raise ValueError(f"class_dim must be 1 or -1, not {class_dim!r}.")
        if resume and not log_dir:
            raise ValueError("resume=True needs the log_dir of the run to continue.")
        request = Request(
            folder=RunFolder.at(log_dir or f"runs/{time.strftime('%b%d_%H-%M-%S')}{comment}"),
            is_named=bool(log_dir),
            resume=resume or (purge_step is not None and bool(log_dir)),
            checkpoint=_checkpoint,
            purge_step=purge_step,
            hparams={} if hparams is None else flatten(hparams),
            class_names=as_class_names(class_names),
            figure_every=figure_every,
            retention=Retention(float(store_samples), store_every),
            monitor=Monitor.checked(monitor, mode),
            flush_secs=flush_secs,
            suffix=filename_suffix,
        )
        rank = find_rank(os.fspath(log_dir or comment)) if distributed else None
        self._asked_name = posixpath.basename(request.folder.path)
        self._recorder = Recorder(
            Hints(task, ignore_index, class_dim, from_logits, _metrics(metrics, request.monitor))
        )
        self._events = EventRoute(request, self._recorder, rank)
        self._session = Session(self._recorder, self._events, rank, request)
        self._monitored_tag = self._session.history.monitor.name
        self._exceptions_at_start = _exceptions()
        # Unlike atexit, this also runs when the logger is collected and when a spawned process ends.
        Finalize(self, _close_forgotten, (self._session, self._exceptions_at_start), exitpriority=10)
        super().__init__(str(request.folder), comment, None, max_queue, flush_secs, filename_suffix)
        if (output := self._events.output) is not None and output.was_diverted:
            advice = "resume=True continues it" if _checkpoint is None else "The checkpoint is not that run's"
            warn(f"{request.folder} already holds a run, so this one goes to {output.folder}. {advice}.")

    @property
    def log_dir(self) -> str:
        """The folder in use. On other ranks it is rank 0's, unless each has one with its number."""
        return self._session.run()[0]

    @log_dir.setter
    def log_dir(self, log_dir: str) -> None:
        """SummaryWriter sets it, but the folder is settled by then."""

    @property
    def epoch(self) -> int:
        """The number that `end_epoch()` will give the open epoch."""
        return self._session.next_epoch

    @property
    def step(self) -> int:
        """Training steps so far: the watched optimizer's, or else training batches. Set it to a checkpoint's."""
        return self._session.step

    @step.setter
    def step(self, step: int) -> None:
        self._session.set_step(step)

    def add_batch(
        self,
        phase: str,
        losses: Any,
        outputs: Any = None,
        targets: Any = None,
        *,
        ids: Any = None,
        weights: Any = None,
        metadata: Any = None,
    ) -> None:
        """Record a batch without waiting for its device.

        Args:
            phase: Any name, such as "train" or "val".
            losses: One a sample, several a sample (they are averaged), or the batch's mean. A dict holds named
                terms, whose sum is the loss unless one is named "loss". None logs the predictions alone.
            outputs: The model's scores or values, for the metrics and the figure.
            targets: What the outputs should be.
            ids: An integer or string for each sample. Inside `track`, they default to the data set's indices.
            weights: The mean's denominators. The loss is the sum of losses over the sum of weights.
            metadata: A dict of columns, such as each sample's source or length, to slice the loss by.
        """
        self._recorder.add(phase, losses, outputs, targets, ids, weights, metadata)

    def end_epoch(self, epoch: int | None = None) -> EpochSummary:
        """End every phase that received batches. In a distributed job, call it on every rank."""
        return self._session.end_epoch(epoch)

    def end_phase(self, phase: str, step: int | None = None) -> EpochSummary:
        """End one pass at this step, by default `log.step`, without ending the epoch."""
        return self._session.end_phase(phase, step)

    @overload
    def watch(self) -> None: ...

    @overload
    def watch(self, criterion: Watched, name: str | None = None) -> Watched: ...

    def watch(self, criterion: Any = None, name: str | None = None) -> Any:
        """Log the losses that are computed and back-propagated inside `track`.

        Args:
            criterion: None sees every torch.nn loss. A module or function is seen alone, and for a function
                you use the one that is returned. An optimizer gives the steps, `lr` and `grad_norm`.
            name: Of an optimizer's loss, where several have one each. By default the name of its variable.
        """
        self._recorder.check_usable()
        if isinstance(criterion, torch.optim.Optimizer):
            self._session.optimizers().watch(criterion, name)
            return criterion
        watcher = self._session.watcher()
        return watcher.watch_everything() if criterion is None else watcher.watch(criterion)

    def track(
        self,
        loader: Iterable[Item],
        phase: str,
        *,
        preview: Preview = None,
        metadata: Any = None,
        progress: bool | None = None,
    ) -> TrackedLoader[Item]:
        """The loader's batches, unchanged, each known to the logger by its phase and its data set indices.

        Args:
            preview: True stores the first picture or text of the samples that the views show. A function is
                given `dataset[i]`, and returns the picture or text to store.
            metadata: True stores the data set's file names. A DataFrame or dict of columns, with a row for each
                id, stores those. A list names columns of a Hugging Face data set.
            progress: Whether to show a bar. By default there is one on a terminal and in a notebook.
        """
        progress = False if progress is None and not self._events.leads else progress
        return TrackedLoader(self._recorder, loader, phase, Extras(preview, metadata), progress)

    def add_fit_figure(
        self,
        tag: str,
        *,
        train: Points | None = None,
        test: Points | None = None,
        predictions: Points | None = None,
        global_step: int | None = None,
    ) -> None:
        """Draw a model with one input: train points, test points and predictions, each as `(x, y)`."""
        from tb_losscurves.figures.regression import fit_figure

        series = {"train": train, "test": test, "predictions": predictions}
        picture = fit_figure({name: _as_points(name, points) for name, points in series.items()})
        self._get_file_writer().add_summary(image_summary(tag, *picture), global_step)

    def add_scalar(self, tag: str, scalar_value: Any, *args: Any, **kwargs: Any) -> None:
        super().add_scalar(tag, _widened(scalar_value), *args, **kwargs)
        if tag == self._monitored_tag:
            self._session.add_monitored(tag, scalar_value, args[0] if args else kwargs.get("global_step"))

    def add_histogram(self, tag: str, values: Any, *args: Any, **kwargs: Any) -> None:
        super().add_histogram(tag, _widened(values), *args, **kwargs)

    def add_custom_scalars(self, layout: dict) -> None:
        super().add_custom_scalars(SHARED_CHARTS | layout)  # a run has one layout

    # The next two write sub-runs, as SummaryWriter's do, but through the thread that survives disk faults.

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: dict,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        for tag, value in tag_scalar_dict.items():
            writer = RoutedWriter(self._events, f"{main_tag.replace('/', '_')}_{tag}")
            writer.add_summary(summary.scalar(main_tag, _widened(value)), global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: dict,
        metric_dict: dict,
        hparam_domain_discrete: dict | None = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        writer = RoutedWriter(self._events, run_name or str(time.time()))
        metrics = [summary.scalar(tag, _widened(value)) for tag, value in metric_dict.items()]
        # The tab would show the columns of one experiment summary alone, for every run.
        _experiment, start, end = summary.hparams(mask_all(hparam_dict), metric_dict)
        for part in [start, end, *metrics]:
            writer.add_summary(part, global_step)

    def add_embedding(self, *args: Any, **kwargs: Any) -> None:
        if self._events.open(wait=True) is not None:
            super().add_embedding(*args, **kwargs)

    def flush(self) -> None:
        """Wait until every ended pass, every step's loss and every event has been written."""
        self._session.flush()

    def close(self) -> None:
        """End the open epoch, unless an exception is being handled, and write everything."""
        is_orderly = _exceptions()[0] in (id(None), self._exceptions_at_start[0])
        self._session.close(is_orderly)
        if is_orderly:
            _complete_previews(self._events.output)

    def __enter__(self) -> "LossLogger":
        return self

    def __reduce__(self) -> Any:
        raise TypeError("A LossLogger cannot be pickled or copied. Make one in each process that trains.")

    def _bookmark(self) -> dict[str, Any]:
        """For an adapter to put in checkpoints."""
        return Bookmark(*self._session.run(), self._asked_name)._asdict()

    def _get_file_writer(self) -> FileWriter:
        if self.file_writer is None:
            self.file_writer = RoutedWriter(self._events)
        return self.file_writer


def _metrics(names: Iterable[str], monitor: Monitor) -> frozenset[str]:
    chosen = frozenset([names] if isinstance(names, str) else names)
    if unknown := chosen.difference(METRICS):
        raise ValueError(f"metrics may hold {', '.join(METRICS)}, but not {sorted(map(str, unknown))}.")
    return chosen | ({monitor.metric} & set(METRICS) - {"accuracy"})


def _exceptions() -> tuple[int, int]:
    """The identities of the exception being handled, and of the last one that nothing caught."""
    return id(sys.exc_info()[1]), id(getattr(sys, "last_value", None))


def _complete_previews(output: RunOutput | None) -> None:
    """Only the finished run shows which samples are suspects, and which epoch is best."""
    while output is not None and output.previewers:
        from tb_losscurves.analysis.loading import load_run
        from tb_losscurves.previews import store_previews

        phase, previewer = output.previewers.popitem()
        try:
            store_previews(load_run(str(output.folder)), phase, previewer)
        except Exception as error:  # the data set and the preview function are the user's code
            warn(f"Phase {phase!r} gets no more previews: {as_reason(error)}.")


def _close_forgotten(session: Session, exceptions_at_start: tuple[int, int]) -> None:
    session.close(set(_exceptions()) <= {id(None), *exceptions_at_start}, was_forgotten=True)


def _widened(value: Any) -> Any:
    """SummaryWriter would squeeze bfloat16 into float16's range."""
    return value.float() if isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16 else value


def _as_points(name: str, points: Points | None) -> tuple[np.ndarray, np.ndarray] | None:
    if points is None:
        return None
    x, y = (to_host(as_array(values, name)).reshape(-1) for values in points)
    if len(x) != len(y):
        raise ValueError(
            f"{name} has {len(x)} x values and {len(y)} y values. The figure is for one input and output."
        )
    return x, y
