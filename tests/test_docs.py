"""The code in the manual, the docstrings and the examples runs."""

import doctest
import importlib
import re
import runpy
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@contextmanager
def skipping_missing_extras():
    try:
        yield
    except ImportError as error:
        missing = error if error.name else error.__cause__
        if not isinstance(missing, ModuleNotFoundError) or missing.name.startswith("tensorcomp"):
            raise
        pytest.skip(f"needs {missing.name}")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda page: page.name
)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    runner = doctest.DebugRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    with skipping_missing_extras():
        for block in BLOCK.findall(page.read_text("utf-8")):
            if not block.startswith(">>>"):
                exec(compile(block, page.name, "exec"), namespace)
                continue
            test = doctest.DocTestParser().get_doctest(block, namespace, page.name, None, 0)
            try:
                runner.run(test, clear_globs=False)
            except doctest.UnexpectedException as failure:
                raise failure.exc_info[1] from None
            except doctest.DocTestFailure as failure:
                pytest.fail(f"{failure.example.source}gave\n{failure.got}")
            namespace = test.globs


@pytest.mark.parametrize(
    "source",
    [path for path in sorted(ROOT.glob("tensorcomp/**/*.py")) if ">>> " in path.read_text("utf-8")],
    ids=lambda path: path.stem,
)
def test_docstrings(source):
    with skipping_missing_extras():
        module = importlib.import_module(".".join(source.relative_to(ROOT).with_suffix("").parts))
    failed, attempted = doctest.testmod(module, optionflags=doctest.ELLIPSIS)
    assert attempted and not failed


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script)])
    with skipping_missing_extras():
        runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out or list(tmp_path.iterdir())
