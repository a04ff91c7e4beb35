"""The panel and the split explorer in JupyterLab, with a real kernel, and what stays of them without one."""

import nbformat
import pytest
from jupyter_front_end import PATIENCE_MS, OpenNotebook, write_notebook
from nbformat.v4 import new_code_cell
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

# The cell trains until the test has seen enough, and tells it so with a file.
TRAIN = """\
%%guard
import os, time, torch
model = torch.nn.DataParallel(torch.nn.Linear(4, 1).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = torch.utils.data.DataLoader(torch.randn(70, 4), batch_size=7)
while not os.path.exists("enough"):
    for rows in loader:
        optimizer.zero_grad()
        model(rows.cuda()).square().mean().backward()
        optimizer.step()
        time.sleep(0.05)"""


def opened(page, server, name, *cells):
    write_notebook(server.root / name, [new_code_cell(source) for source in cells])
    return OpenNotebook(page, server, "lab", name)


def as_received(notebook, server):
    """The saved notebook as someone else gets it: untrusted, and with none of its widgets."""
    notebook.command("docmanager:save")
    saved = nbformat.read(notebook.path, as_version=4)
    saved.cells[0].source += "\n# from a colleague"
    name = f"received-{notebook.path.name}"
    nbformat.write(saved, server.root / name)
    return OpenNotebook(notebook.page, server, "lab", name)


def await_text(locator, text):
    expect(locator).to_contain_text(text, timeout=PATIENCE_MS)


def test_the_panel_changes_while_the_cell_runs(page, server):
    notebook = opened(page, server, "panel.ipynb", "%load_ext nbguard\n%nbguard gpus 2", TRAIN)
    page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
    live = notebook.cell(1).locator(".jupyter-widgets .nbg-panel")
    await_text(live, "nbguard · running")
    await_text(live.locator("tr", has_text="cuda:1"), "[3, 4]")
    curve = live.locator("svg path").last
    title, line = live.locator(".nbg-title").text_content(), curve.get_attribute("d")
    expect(live.locator(".nbg-title")).not_to_have_text(title, timeout=PATIENCE_MS)
    expect(curve).not_to_have_attribute("d", line, timeout=PATIENCE_MS)

    (server.root / "enough").touch()
    await_text(notebook.cell(1).locator(".nbg-panel"), "nbguard · finished")
    expect(notebook.cell(1).locator(".jupyter-widgets")).to_have_count(0)

    saved = as_received(notebook, server).cell(1).locator(".nbg-panel")
    await_text(saved, "cuda:1")
    expect(saved.get_by_alt_text("loss")).not_to_have_js_property("naturalWidth", 0)


def test_the_sliders_redraw_the_picture(page, server):
    notebook = opened(page, server, "split.ipynb", "%load_ext nbguard", "%nbguard split --rows 41 --batch 16 --gpus 2")
    notebook.run_all()
    cell = notebook.cell(1)
    picture = cell.locator(".jupyter-widgets .nbg-split")
    await_text(picture, "split 5 + 4")
    expect(cell.locator(".nbg-split:visible")).to_have_count(1)
    expect(picture.locator("table .nbg-short")).to_have_count(1)

    handles = cell.locator("[role=slider], .ui-slider-handle")  # in ipywidgets 8, and in 7
    handles.nth(0).press("ArrowRight")
    await_text(picture, "42 rows")
    expect(picture.locator("table .nbg-short")).to_have_count(0)
    handles.nth(2).press("ArrowRight")
    expect(picture.locator("tbody tr")).to_have_count(3, timeout=PATIENCE_MS)
    handles.nth(1).press("ArrowLeft")
    await_text(picture, "batches of 15")
    cell.get_by_label("drop_last", exact=True).check()
    expect(picture.locator("table .nbg-dropped")).to_have_count(3, timeout=PATIENCE_MS)
    await_text(cell.locator(".nbg-split:not(:visible)"), "leaves out 12 rows")

    saved = as_received(notebook, server).cell(1).locator(".nbg-split:visible")
    await_text(saved, "42 rows in batches of 15 on 3 GPUs")
    expect(saved.locator("table").first).to_be_visible()
