"""The demo notebooks run as they say, and what is saved in them is fit to publish."""

import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "demo_notebooks"
TOUR = FOLDER / "00_tour.ipynb"


def outputs_by_cell(notebook):
    return {cell.id: cell.outputs for cell in notebook.cells if cell.cell_type == "code"}


def assert_shows_failure_report_and_fix(notebook):
    outputs = outputs_by_cell(notebook)
    errors = [(cell, output) for cell in outputs for output in outputs[cell] if output.output_type == "error"]
    assert [(cell, error.ename) for cell, error in errors] == [("train", "RuntimeError")]
    assert "invalid shape [4, 4], but expected [4, 5]" in errors[0][1].evalue

    report = outputs["train"][-1].data
    assert "logits_per_image" in report["text/plain"]
    assert "Insert below" in report["text/html"]
    assert "data:image/png" in report["text/html"]
    assert "Training finished" in "".join(output.get("text", "") for output in outputs["fix"])


def test_the_tour_fails_and_its_first_patch_finishes_training(tmp_path):
    working, temporary = tmp_path / "working", tmp_path / "temporary"
    working.mkdir()
    temporary.mkdir()
    notebook = nbformat.read(TOUR, as_version=4)
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "TMPDIR": str(temporary), "IPYTHONDIR": str(temporary)}
    NotebookClient(notebook).execute(cwd=str(working), env=environment)
    assert_shows_failure_report_and_fix(notebook)
    assert list(working.iterdir()) == []


def test_the_saved_tour_can_be_read_without_running_it():
    assert_shows_failure_report_and_fix(nbformat.read(TOUR, as_version=4))


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.name)
def test_a_saved_notebook_is_valid_small_and_free_of_local_paths(path):
    nbformat.validate(nbformat.read(path, as_version=4))
    text = path.read_text(encoding="utf-8")
    assert len(text) < 150_000
    without_images = re.sub(r"base64,[\w+/=]+", "", text)
    assert re.findall(r"(?<![\w<])/(?:home|root|tmp|work|Users|usr|opt|var)/\S*|site-packages", without_images) == []
