"""The front end's files."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path


@cache
def static_files() -> dict[str, Path]:
    """Every file that may be served, by its name in a URL. No path is ever built from a request."""
    root = Path(__file__).with_name("static")
    paths = sorted(path for path in root.rglob("*") if path.suffix in (".js", ".css"))
    return {path.relative_to(root).as_posix(): path for path in paths}


def plotly_file() -> Path:
    """plotly.js as the installed plotly package carries it, found without importing that package."""
    package = find_spec("plotly")
    path = Path(package.origin).parent / "package_data/plotly.min.js" if package and package.origin else None
    if path is None or not path.is_file():
        raise ImportError("plotly.min.js was not found in the plotly package")
    return path
