"""One offline HTML file: the tab's views, plotly, and the answers that the views will ask for."""

import base64
import gzip
import json
import posixpath
import re
from collections.abc import Mapping

from tb_losscurves.analysis.run import Run
from tb_losscurves.dashboard import assets
from tb_losscurves.dashboard.plain import as_json
from tb_losscurves.dashboard.privacy import Privacy
from tb_losscurves.dashboard.report_answers import Answers
from tb_losscurves.dashboard.routes.board import Board

# The page may load nothing from the network and send nothing to it.
_POLICY = (
    "default-src 'none'; script-src data: 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; "
    "img-src data: blob:"
)
_RELATIVE_IMPORT = re.compile(r'(from |import\()"(\.[^"]+)"')


def render_report(
    runs: Mapping[str, Run], *, previews: bool = False, metadata: bool = False, sample_runs: int = 3
) -> str:
    """The page. It holds every run's curves, and samples of the best `sample_runs` runs that have them."""
    problems = [f"Part of run {name!r} is damaged." for name, run in runs.items() if run.problems]
    answers = Answers(Board(runs, repr(list(runs)), problems), Privacy(previews, metadata), sample_runs)
    return _page(as_json(answers.stored))


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _module(name: str, source: str) -> str:
    """A data URL has no folder, so relative imports become names in the import map."""

    def absolute(match: re.Match[str]) -> str:
        return f'{match[1]}"{posixpath.normpath(posixpath.join(posixpath.dirname(name), match[2]))}"'

    return f"data:text/javascript;charset=utf-8;base64,{_encoded(_RELATIVE_IMPORT.sub(absolute, source).encode())}"


def _page(answers: str) -> str:
    """Users' text is only ever inside the base64 block, where nothing can end the element."""
    sources = {name: path.read_text("utf-8") for name, path in assets.static_files().items()}
    style = sources.pop("style.css")
    modules = {name: _module(name, source) for name, source in sources.items() if name != "index.js"}
    import_map = json.dumps({"imports": modules})
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>Loss curves</title>
<style>{style}</style>
<script type="importmap">{import_map}</script>
</head>
<body>
<noscript>This report needs JavaScript. Save it and open it in a browser.</noscript>
<script type="text/plain" id="answers">{_encoded(gzip.compress(answers.encode(), 6, mtime=0))}</script>
<script>{assets.plotly_file().read_text("utf-8")}</script>
<script type="module" src="{modules["report.js"]}"></script>
</body>
</html>
"""
