"""What is installed, and which way its imports run."""

import ast
import shutil
import zipfile
from collections import Counter

import pytest

from tests.helpers import ROOT, run_code, run_python
from tests.package.test_stored_runs import FORMAT_1

PACKAGE = ROOT / "tb_losscurves"
MAY_IMPORT = {
    "format": set(),
    "accumulate": {"format"},
    "capture": {"format", "accumulate"},
    "ranks": {"format", "accumulate", "capture"},
    "reading": {"format"},
    "writing": {"format", "accumulate", "capture", "ranks", "reading", "figures"},
    "analysis": {"format", "reading"},
    "figures": {"format", "reading", "analysis"},
    "dashboard": {"format", "reading", "analysis", "figures"},
    "cli": {"format", "reading", "analysis", "figures", "dashboard"},
}


def imported_by(folder):
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_imports_run_one_way(part):
    modules = [name.split(".") for name in imported_by(PACKAGE / part)]
    own = {name[1] for name in modules if name[0] == "tb_losscurves" and len(name) > 1}
    assert own - {part, "messages"} <= MAY_IMPORT[part]
    tops = {name[0] for name in modules}
    assert ("torch" in tops) == (part in ("accumulate", "capture", "ranks", "writing"))
    assert not tops & {"fcntl", "resource", "pwd", "termios"}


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
    files = [file for part in MAY_IMPORT for file in (PACKAGE / part).rglob("*.py")]
    trees = (ast.parse(file.read_text(encoding="utf-8")) for file in files)
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert names and [name for name, count in names.items() if count > 1] == []
