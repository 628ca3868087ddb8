"""The notebooks run from top to bottom, at the smaller sizes given here. With `-m slow`, as they are."""

import csv
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import real

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
PLOTS = re.compile(r"\.plot\w*\(")
SHORTENED = "MEETINGS, TRIALS, REPLICATES, FILMS, DRAWS, CONVERSATIONS, WORDS = 3, 5, 10, 3, 150, 80, 60"


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    """A cache that already holds the source files, so that nothing is fetched."""
    cache = tmp_path_factory.mktemp("cache")
    with real("sources.csv").open() as file:
        for row in csv.DictReader(file):
            if row["file"] and (source := real(row["dataset"]) / row["file"]).is_file():
                (folder := cache / "datasets" / row["dataset"]).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, folder / Path(row["path"]).name)
    return cache


def assert_complete(notebook):
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        assert cell.execution_count
        assert not any(output.output_type == "error" for output in cell.outputs)
        assert any("image/png" in output.get("data", {}) for output in cell.outputs) == bool(PLOTS.search(cell.source))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_is_stored_with_its_figures_and_without_errors(path):
    assert_complete(nbformat.read(path, 4))


@pytest.mark.parametrize("shortened", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_runs(path, shortened, downloads, tmp_path, monkeypatch):
    monkeypatch.setenv("BAYESSEQ_CACHE", str(downloads))
    monkeypatch.setenv("BAYESSEQ_MIRROR", "http://127.0.0.1:1")
    notebook = nbformat.read(path, 4)
    (sizes,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    sizes.source = SHORTENED if shortened else sizes.source
    NotebookClient(notebook, timeout=1200, resources={"metadata": {"path": str(tmp_path)}}).execute()
    assert_complete(notebook)
