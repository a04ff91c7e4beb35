"""The two ways in which a newcomer gets to the tour: `make demo`, and Binder."""

import json
import os
import secrets
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

from tests.browser.jupyter_front_end import await_port

ROOT = Path(__file__).parents[1]
TOUR = "demo_notebooks/00_tour.ipynb"


def test_make_demo_serves_the_tour(tmp_path):
    token, log = secrets.token_hex(16), tmp_path / "log"
    folders = dict.fromkeys(("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR"), str(tmp_path))
    options = "JUPYTER_ARGS=--no-browser --ip=127.0.0.1 --port=0"
    # This environment has all that the demo needs, and must not be installed into while other tests use it.
    command = ["make", "demo", f"VENV={sys.prefix}", f"--old-file={sys.prefix}/.demo", options]
    environment = {**os.environ, **folders, "JUPYTER_TOKEN": token}
    with log.open("w") as output:
        make = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        port = await_port(make, tmp_path, log)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}/api/contents/00_tour.ipynb?token={token}") as reply:
            assert json.load(reply)["type"] == "notebook"
        assert any("lab/tree/00_tour.ipynb" in page.read_text() for page in tmp_path.glob("*-open.html"))
    finally:
        os.killpg(make.pid, signal.SIGKILL)
        make.wait()


def test_binder_opens_on_the_tour_with_the_tested_torch_for_the_cpu():
    binder = ROOT / "binder"
    layout = json.loads((binder / "workspace.json").read_text())["data"]["layout-restorer:data"]
    assert layout["main"]["current"] == f"notebook:{TOUR}" and (ROOT / TOUR).exists()
    version = (ROOT / "constraints.txt").read_text().partition("torch==")[2].strip()
    assert f"pytorch-cpu={version}" in (binder / "environment.yml").read_text()
    assert all(os.access(binder / script, os.X_OK) for script in ("postBuild", "start"))
