"""The tab's HTTP side: static files, and one route that hands requests to the analysis.

Nothing heavy is imported, and no run is read, until somebody opens the tab.
"""

import gzip
import threading
from functools import cache
from typing import TYPE_CHECKING, Any

from tensorboard.backend.event_processing.data_ingester import _parse_event_files_spec
from tensorboard.backend.http_util import Respond
from tensorboard.plugins.base_plugin import FrontendMetadata, TBContext, TBPlugin
from werkzeug import Request, Response

from tb_losscurves.dashboard import assets
from tb_losscurves.dashboard.parameters import BadRequest, parse_query

if TYPE_CHECKING:
    from tb_losscurves.dashboard.live import LiveRuns

_CONTENT_TYPES = {"js": "text/javascript", "css": "text/css"}


class LossCurvesPlugin(TBPlugin):
    plugin_name = "loss_curves"

    def __init__(self, context: TBContext) -> None:
        self._logdirs = _logdirs(context)
        self._runs: LiveRuns | None = None
        self._lock = threading.Lock()

    def is_active(self) -> bool:
        return bool(self._logdirs)

    def frontend_metadata(self) -> FrontendMetadata:
        return FrontendMetadata(es_module_path="/index.js", tab_name="Loss Curves")

    def get_plugin_apps(self) -> dict[str, Any]:
        apps = {f"/{name}": _static_app(name) for name in assets.static_files()}
        return apps | {"/plotly.min.js": _serve_plotly, "/api/*": Request.application(self._serve_api)}

    def _serve_api(self, request: Request) -> Response:
        if request.method not in ("GET", "HEAD"):
            return Respond(request, "Only GET is supported.", "text/plain", 405, headers=[("Allow", "GET")])
        try:
            parameters = parse_query(request.args.get("q", "{}"))
            answer = self._live_runs().answer(request.path.rpartition("/api/")[2], parameters)
        except BadRequest as error:
            return Respond(request, str(error), "text/plain", 400)
        except ImportError as error:
            return _broken_install(request, error)
        return Respond(request, answer, "application/json")

    def _live_runs(self) -> "LiveRuns":
        if not self._logdirs:
            raise BadRequest("This tab reads log folders. Start TensorBoard with --logdir or --logdir_spec.")
        with self._lock:
            if self._runs is None:
                from tb_losscurves.dashboard.live import LiveRuns

                self._runs = LiveRuns(self._logdirs)
            return self._runs


def _logdirs(context: TBContext) -> list[tuple[str, str]]:
    """Each log folder after the prefix that TensorBoard gives its runs' names."""
    if context.logdir:
        return [("", context.logdir)]
    spec = _parse_event_files_spec(getattr(context.flags, "logdir_spec", "") or None)
    return [(name or "", path) for path, name in spec.items()]


def _broken_install(request: Request, error: ImportError) -> Response:
    message = f"A library that this tab needs is broken: {error}. Reinstall it, then restart TensorBoard."
    return Respond(request, message, "text/plain", 503)


def _static_app(name: str) -> Any:
    @Request.application
    def serve(request: Request) -> Response:
        source = assets.static_files()[name].read_bytes()
        return Respond(request, source, _CONTENT_TYPES[name.rpartition(".")[2]])

    return serve


@cache
def _packed_plotly() -> bytes:
    return gzip.compress(assets.plotly_file().read_bytes(), compresslevel=1)


@Request.application
def _serve_plotly(request: Request) -> Response:
    try:
        return Respond(request, _packed_plotly(), "text/javascript", expires=86400, content_encoding="gzip")
    except ImportError as error:
        return _broken_install(request, error)
