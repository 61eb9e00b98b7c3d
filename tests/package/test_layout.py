"""What is installed, and which way its imports run."""

import ast
import re
import shutil
import zipfile
from collections import Counter
from graphlib import TopologicalSorter

import pytest

from tests.helpers import ROOT, run_code, run_python
from tests.package.test_stored_runs import FORMAT_1

PACKAGE = ROOT / "tb_losscurves"
WRITERS = {"format", "accumulate", "capture", "ranks", "writing"}
MAY_IMPORT = {
    "messages": set(),
    "recording": set(),
    "format": set(),
    "accumulate": {"format"},
    "capture": {"format", "accumulate"},
    "ranks": {"format", "accumulate", "capture"},
    "reading": {"format"},
    "writing": {"format", "accumulate", "capture", "ranks", "reading", "figures"},
    "logger": WRITERS | {"figures", "analysis", "previews"},
    "integrations": WRITERS | {"logger"},
    "analysis": {"format", "reading"},
    "figures": {"format", "reading", "analysis"},
    "previews": WRITERS | {"analysis"},
    "dashboard": {"format", "reading", "analysis", "figures"},
    "cli": {"format", "reading", "analysis", "figures", "dashboard"},
    "__init__": {"logger", "analysis", "writing", "previews"},
}
USE_TORCH = {"accumulate", "capture", "ranks", "writing", "logger", "integrations"}
FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts): file for file in sorted(PACKAGE.rglob("*.py"))
}


def imported_by(module, for_annotations_too=True):
    """Also inside functions, where a cycle would otherwise hide."""
    source = FILES[module].read_text(encoding="utf-8")
    if not for_annotations_too:
        source = re.sub(r"^if TYPE_CHECKING:\n(    .*\n|\n)*", "", source, flags=re.MULTILINE)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            inner = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in FILES else node.module for name in inner)


@pytest.mark.parametrize("part", sorted({module.split(".")[1] for module in FILES}))
def test_imports_run_one_way(part):
    names = [
        name.split(".") for module in FILES if module.split(".")[1] == part for name in imported_by(module)
    ]
    own = {name[1] for name in names if name[0] == "tb_losscurves" and len(name) > 1}
    assert own - {part, "messages"} <= MAY_IMPORT[part]
    tops = {name[0] for name in names}
    assert ("torch" in tops) == (part in USE_TORCH)
    assert not tops & {"fcntl", "resource", "pwd", "termios"}


def test_no_modules_import_each_other():
    """In `capture`, a batch and its pass point to each other, so their annotations must too."""
    graph = {
        module: set(imported_by(module, for_annotations_too=".capture." not in module)) & FILES.keys()
        for module in FILES
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(FILES)


def test_reading_needs_no_torch(tmp_path):
    code = f"""
        import sys
        sys.modules["torch"] = None
        from tb_losscurves import diff, leaderboard, load_run
        from tb_losscurves.cli import main
        run = load_run({str(FORMAT_1)!r})
        print(len(run.suspects()), len(leaderboard({{"run": run}})), diff(run, run, "train").loss_delta)
        main(["report", {str(FORMAT_1)!r}, "-o", "report.html"])
    """
    assert run_code(code, tmp_path).stdout.startswith("4 1 0.0")
    assert (tmp_path / "report.html").exists()


def test_a_wheel_built_from_the_sdist_holds_every_file(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "tb_losscurves", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    run_python("-m", "build", "--no-isolation", cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if name.startswith("tb_losscurves/")}
    files = (tmp_path / "tb_losscurves").rglob("*")
    assert packed == {file.relative_to(tmp_path).as_posix() for file in files if file.is_file()}


def test_no_two_classes_share_a_name():
    files = [
        file for module, file in FILES.items() if ".integrations." not in module
    ]  # each has its callback
    trees = (ast.parse(file.read_text(encoding="utf-8")) for file in files)
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert names and [name for name, count in names.items() if count > 1] == []
