"""Run the demo notebooks and save their outputs, without this machine's paths: `python refresh_outputs.py`."""

import re
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

WIDGET = "application/vnd.jupyter.widget-view+json"
ANSI_COLOR = re.compile(r"\x1b\[[\d;]*m")
PACKAGES_FOLDER = re.compile(r"[^\s\"']*/(?:site|dist)-packages/")


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(notebook, record_timing=False, store_widget_state=False, coalesce_streams=True)
        client.execute(cwd=folder)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [trimmed(output) for output in cell.outputs if is_worth_saving(output)]
    nbformat.write(notebook, path)


def is_worth_saving(output: nbformat.NotebookNode) -> bool:
    """Libraries' warnings name their files, and a saved progress widget reopens as an error."""
    return output.get("name") != "stderr" and WIDGET not in output.get("data", {})


def trimmed(output: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """Cut a traceback down to the user's frame and the innermost one."""
    if output.output_type == "error":
        parts = [PACKAGES_FOLDER.sub("", ANSI_COLOR.sub("", part)) for part in output.traceback]
        head, middle, tail = parts[:3], parts[3:-2], parts[-2:]
        output.traceback = [*head, f"[{len(middle)} frames left out of this saved copy]\n", *tail] if middle else parts
    return output


if __name__ == "__main__":
    for notebook_path in sorted(Path(__file__).parent.glob("*.ipynb")):
        refresh(notebook_path)
