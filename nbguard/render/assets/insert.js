// The click handler of a whole report: Insert puts a patch in a new cell, Copy puts it on the clipboard.
// It is inlined as an onclick attribute, so `event` is in scope. It needs no kernel and no front-end extension.
(async () => {
  const button = event.target.closest(".nbg-insert, .nbg-copy");
  if (!button) return;
  // Otherwise JupyterLab would also obey the button's commandlinker attributes, and insert the patch twice.
  event.stopPropagation();

  const fix = button.closest(".nbg-fix");
  const code = JSON.parse(fix.dataset.code);
  const DOUBLE_CLICK_MS = 700;

  async function until(condition, timeoutMs) {
    const deadline = Date.now() + timeoutMs;
    while (!condition()) {
      if (Date.now() > deadline) throw new Error("The notebook did not respond.");
      await new Promise((resume) => setTimeout(resume, 25));
    }
  }

  // Each route answers whether it inserted the patch: false means that this is another host.
  async function insertInColab() {
    const notebook = window.google?.colab?.notebook;
    if (!notebook?.addCell) return false;
    await notebook.addCell(code, "code");
    return true;
  }

  function insertInClassic() {
    const notebook = window.Jupyter?.notebook;
    const index = notebook?.get_cells?.().findIndex((cell) => cell.element[0].contains(button)) ?? -1;
    if (index < 0) return false;
    const cell = notebook.insert_cell_below("code", index);
    cell.set_text(code);
    notebook.select(index + 1);
    cell.focus_cell();
    notebook.set_dirty(true);
    return true;
  }

  // JupyterLab exposes no object to outputs, but runs the command named on any element that is clicked.
  function runLabCommand(command, args = {}) {
    const link = document.createElement("button");
    link.hidden = true;
    link.dataset.commandlinkerCommand = command;
    link.dataset.commandlinkerArgs = JSON.stringify(args);
    fix.append(link);
    link.click();
    link.remove();
  }

  async function insertInLab() {
    const notebook = button.closest(".jp-NotebookPanel .jp-Notebook");
    const owner = button.closest(".jp-Cell");
    if (!notebook || !owner) return false;
    const cells = () => [...notebook.querySelectorAll(".jp-Cell")];
    const isActive = (cell) => cell.classList.contains("jp-mod-active");

    // Commands act on the active cell, and a cell becomes active when the focus enters it.
    if (!isActive(owner)) {
      button.blur();
      button.focus({ preventScroll: true });
    }
    await until(() => isActive(owner), 1000);

    // The new cell once it can take text. The patch must never land in a cell that the user already had.
    const oldCells = new Set(cells());
    function newCell() {
      const cell = cells()[cells().indexOf(owner) + 1];
      const editor = cell && !oldCells.has(cell) && cell.querySelector(".cm-content, .CodeMirror textarea");
      if (!editor) return null;
      // The second half of a double click moves the selection back to the report.
      if (!isActive(cell)) editor.focus();
      return isActive(cell) ? cell : null;
    }
    const isCodeCell = () => newCell()?.matches(".jp-CodeCell");

    runLabCommand("notebook:insert-cell-below");
    await until(newCell, 5000);
    if (!isCodeCell()) runLabCommand("notebook:change-cell-to-code");
    await until(isCodeCell, 5000);
    runLabCommand("notebook:replace-selection", { text: code });
    await until(() => newCell()?.querySelector(".cm-content, .CodeMirror-code").textContent.trim(), 2000);
    return true;
  }

  async function insert() {
    try {
      return (await insertInColab()) || insertInClassic() || (await insertInLab());
    } catch (error) {
      console.warn("nbguard could not insert the cell:", error);
      return false;
    }
  }

  async function copy() {
    try {
      await navigator.clipboard.writeText(code);
      return true;
    } catch {
      // Pages served over plain HTTP, and most frames, are refused the clipboard API.
      const field = document.createElement("textarea");
      field.value = code;
      fix.append(field);
      field.select();
      const copied = document.execCommand("copy");
      field.remove();
      button.focus({ preventScroll: true });
      return copied;
    }
  }

  async function act() {
    if (button.matches(".nbg-insert") && (await insert())) return "Inserted.";
    if (await copy()) return "Copied: paste it into a new cell.";
    return "This page may not copy: run the command instead.";
  }

  if (button.dataset.busy) return;
  button.dataset.busy = "true";
  try {
    fix.querySelector(".nbg-status").textContent = await act();
  } finally {
    setTimeout(() => delete button.dataset.busy, DOUBLE_CLICK_MS);
  }
})();
