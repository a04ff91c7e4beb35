"""Beside other magics and tools, a cell does the same without nbguard, with it loaded, and guarded."""

import io
import os
import re
import sys
import traceback
import warnings
from pathlib import Path

import IPython
import pytest

import nbguard
from tests.harness import HIDES_FRAMES, Session, in_new_process, in_own_kernel, preload
from tests.samples import CLASSIFIER, CLASSIFIER_LOOP

FAULT = "labels[43] = 3\n"
RULE = "label-without-a-class"
WEIGHTS = "[parameter.tolist() for parameter in model.parameters()]"


class Notebook:
    """A session in one of the three modes, which notes down all that a user could observe of their own code."""

    def __init__(self, mode):
        self.session, self.mode, self.seen = Session(), mode, []
        if mode == "without":
            self.session.must("%unload_ext nbguard")
        self.session.must(CLASSIFIER)

    def prepare(self, cell):
        self.session.must(cell)

    def run(self, cell, *expressions):
        """Every mode has one line above the code, so that line numbers can be compared."""
        header = "%%guard --no-panel\n" if self.mode == "guarded" else "" if cell.startswith("%%") else "# plain\n"
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            warnings.filterwarnings("ignore", "Guards may run slower")  # on Python 3.13.0, at each compilation
            error = self.session.run(header + cell)
        stack = traceback.extract_tb(error.__traceback__) if error else []
        frames = [(frame.name, frame.line) for frame in stack if HIDES_FRAMES or "nbguard/watch" not in frame.filename]
        printed = re.sub(r"(CPU times|Wall time).*|Out\[\d+\]", "", self.session.output.partition("nbguard ·")[0])
        values = [self.session[expression] for expression in expressions]
        self.seen.append((repr(error), frames, printed, [str(warning.message) for warning in warned], values))
        return error, values

    def expect_one_report(self):
        if self.mode != "without":
            assert self.session.output.count("nbguard ·") == 1, self.session.output
            assert self.session.findings[0].rule == RULE


def alike(story):
    """Makes a test of a story, which is played once in each mode."""

    def play(mode):
        notebook = Notebook(mode)
        story(notebook)
        return notebook.seen

    def test():
        preload()
        expected = in_new_process(play, "without")
        for mode in ("loaded", "guarded"):
            assert in_new_process(play, mode) == expected, mode

    return test


@alike
def test_time(notebook):
    assert notebook.run(f"%%time\n{CLASSIFIER_LOOP}steps * 2", "_", WEIGHTS)[1][0] == 16
    assert "Wall time" in notebook.session.output
    notebook.prepare(FAULT)
    assert isinstance(notebook.run(f"%%time\n{CLASSIFIER_LOOP}", "steps", WEIGHTS)[0], IndexError)
    notebook.expect_one_report()


@alike
def test_capture_gets_the_cells_output_and_does_not_swallow_the_report(notebook):
    cell, captured = f"%%capture kept\n{CLASSIFIER_LOOP}    print(steps)", ("kept.stdout", "len(kept.outputs)")
    assert notebook.run(cell, *captured, WEIGHTS)[1][0].split() == list("12345678")
    notebook.prepare(FAULT)
    assert "out of bounds" in notebook.run(cell, *captured, WEIGHTS)[1][0]
    notebook.expect_one_report()
    notebook.run("pass")


@pytest.mark.skipif(not HIDES_FRAMES, reason="on Python 3.10, `up` also stops in the guard's wrappers")
@alike
def test_the_debugger_finds_the_frames_and_their_variables(notebook):
    body = "".join(f"    {line}\n" for line in CLASSIFIER_LOOP.splitlines())
    notebook.prepare(f"{FAULT}def train(note):\n{body}")
    notebook.run("train('mine')")
    notebook.expect_one_report()
    sys.stdin = io.StringIO("p target.tolist()\nup\np note, steps\nquit\n")
    notebook.session.must("%debug")
    assert "('mine', 5)" in notebook.session.output
    notebook.seen.append(re.findall(r"ipdb> (\[.*|\(.*)", notebook.session.output))
    assert len(notebook.seen[-1]) == 2


@pytest.mark.skipif(
    IPython.version_info < (8,) and sys.version_info >= (3, 12), reason="this IPython's autoreload needs `imp`"
)
@alike
def test_autoreload(notebook):
    def save(factor):
        Path("losses.py").write_text(
            "from torch.nn.functional import cross_entropy\n\n"
            f"def loss_of(scores, y):\n    return {factor} * cross_entropy(scores, y)\n"
        )
        os.utime("losses.py", (2e9 + len(notebook.seen),) * 2)  # later with each run

    loop = CLASSIFIER_LOOP.replace("nn.functional.cross_entropy", "loss_of")
    save(1)
    notebook.prepare("%load_ext autoreload\n%autoreload 2\nimport sys; sys.path.insert(0, '')")
    notebook.run(f"from losses import loss_of\n{loop}", WEIGHTS)
    save(0)
    assert notebook.run(loop, "loss.item()", WEIGHTS)[1][0] == 0
    notebook.prepare(FAULT)
    save(30)
    notebook.run(loop, WEIGHTS, "sys.modules['losses'].cross_entropy is nn.functional.cross_entropy")
    notebook.expect_one_report()
    assert notebook.mode == "without" or "30 *" in notebook.session.findings[0].location.text


@alike
def test_rich_tracebacks(notebook):
    notebook.prepare(f"{FAULT}import rich.traceback\nrich.traceback.install(max_frames=0, suppress=[torch])")
    notebook.run(CLASSIFIER_LOOP, "steps")
    notebook.expect_one_report()
    assert notebook.session.output.count("─ Traceback") == 1
    error, frames, printed, *rest = notebook.seen.pop()
    shown = re.findall(r" in (\w+) +│", printed) if HIDES_FRAMES else None  # cells' names differ
    notebook.seen.append((error, frames, shown, *rest))


COMPILED = """
graphs = []

def backend(graph, inputs):
    graphs.append(sum(node.op == "call_function" for node in graph.graph.nodes))
    return graph.forward

@torch.compile(backend=backend, fullgraph=True)
def loss_of(x, y):
    scores = model(x)
    return nn.functional.cross_entropy(scores, y) + (torch.softmax(scores, 1) - scores.softmax(0)).mean()
"""


@alike
def test_compiled_code_gets_the_same_graphs(notebook):
    loop = CLASSIFIER_LOOP.replace("nn.functional.cross_entropy(model(x.to(device)), y.to(device))", "loss_of(x, y)")
    notebook.prepare(COMPILED)
    assert notebook.run(loop, "set(graphs)", WEIGHTS)[0] is None
    assert (
        notebook.run(f"model = torch.compile(model, backend=backend)\n{CLASSIFIER_LOOP}", "set(graphs)", WEIGHTS)[0]
        is None
    )
    notebook.prepare(FAULT + "compiled_so_far = len(graphs)")
    notebook.run(CLASSIFIER_LOOP, "len(graphs) - compiled_so_far", "steps")
    notebook.expect_one_report()


THREADS = """
import copy, threading
from concurrent.futures import ThreadPoolExecutor

def fit(model, scale=1.0, meet=lambda: None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in zip(ids.split(8), labels.split(8)):
        loss = scale * nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        meet()
        loss.backward()
        optimizer.step()
    return [str(parameter.tolist()) for parameter in model.parameters()]

pool, barrier = ThreadPoolExecutor(2), threading.Barrier(2, timeout=100)
"""


@alike
def test_threads(notebook):
    notebook.prepare(THREADS)
    both = "done = list(pool.map(lambda _: fit(copy.deepcopy(model), meet=barrier.wait), range(2)))"
    assert notebook.run(both, "done")[0] is None
    # Another cell's thread, which diverges, is none of this cell's business.
    notebook.prepare("background = pool.submit(fit, copy.deepcopy(model), float('nan'), barrier.wait)")
    assert notebook.run("done = fit(model, meet=barrier.wait), background.result()", "done")[0] is None
    assert nbguard.last_report() is None
    notebook.prepare(FAULT)
    assert isinstance(notebook.run("pool.submit(fit, model).result()")[0], IndexError)
    notebook.expect_one_report()


@alike
def test_top_level_await(notebook):
    loop = f"{CLASSIFIER_LOOP}    await asyncio.sleep(0)\n"
    notebook.prepare("import asyncio")
    assert notebook.run(f"{loop}await asyncio.sleep(0, steps)", "_", WEIGHTS)[1][0] == 8
    notebook.prepare(FAULT)
    notebook.run(loop, "steps", WEIGHTS)
    notebook.expect_one_report()
    if notebook.mode != "without":
        notebook.prepare(notebook.session.findings[0].patches[0].code)
        assert notebook.session["steps"] == 8


HOLDER = """
import copy, io, pickle
import torch.nn.functional as F

class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.squash = nn.Linear(2, 2), torch.softmax
        self.criterion, self.error = F.cross_entropy, F.mse_loss

def clones(holder):
    torch.save(holder, file := io.BytesIO())
    file.seek(0)
    return [pickle.loads(pickle.dumps(holder)), copy.deepcopy(holder), torch.load(file, weights_only=False)]

def intact(holders):
    return [(one.criterion, one.error, one.squash) == (F.cross_entropy, F.mse_loss, torch.softmax) for one in holders]

def scored(scores, y):
    return F.cross_entropy(torch.softmax(scores, 1), y) + F.mse_loss(F.softmax(scores, 1), scores)

before = Holder()
"""


@alike
def test_a_model_that_holds_torchs_functions_pickles_and_copies(notebook):
    notebook.prepare(HOLDER)
    cell = f"inside = Holder()\nmade = clones(before) + clones(inside)\n{CLASSIFIER_LOOP}made += clones(before)"
    assert notebook.run(cell)[0] is None
    assert notebook.session["intact(made + clones(inside))"] == [True] * 12


@alike
def test_code_that_calls_watched_functions_can_be_scripted(notebook):
    notebook.prepare(HOLDER + "import warnings")
    cell = "warnings.simplefilter('ignore')\nloss = torch.jit.script(scored)(model(ids), labels)"
    assert notebook.run(cell, "loss.item()")[0] is None


@pytest.mark.parametrize("ending", ["", "1 / 0"])
@in_own_kernel()
def test_torchs_functions_get_their_own_code_back(session, ending):
    from torch.nn import functional

    def state():
        functions = [functional.cross_entropy, functional.embedding, functional.softmax]
        return [(each.__code__, each.__defaults__, each.__kwdefaults__, dict(vars(each))) for each in functions]

    session.must(CLASSIFIER)
    before = state()
    session.run(f"%%guard\n{CLASSIFIER_LOOP}{ending}")
    assert (session["steps"], state()) == (8, before)


@alike
def test_a_layer_that_fails_after_the_first_step_has_its_whole_traceback(notebook):
    notebook.prepare("ids[43, 2] = 20\nmodel = nn.Sequential(model)")
    error, values = notebook.run(CLASSIFIER_LOOP, "steps", WEIGHTS)
    assert isinstance(error, IndexError) and values[0] == 5


@alike
def test_a_layer_that_is_compiled_in_place_runs_its_compiled_code(notebook):
    notebook.prepare("""runs = []
def backend(graph, inputs):
    return lambda *args: runs.append(1) or graph(*args)
class Doubled(nn.Module):
    def forward(self, scores):
        return scores * 2
model.append(Doubled())[-1].compile(backend=backend)""")
    assert notebook.run(CLASSIFIER_LOOP, "len(runs)", WEIGHTS)[1][0] == 8


@alike
def test_another_tools_wrapper_of_module_calls_sees_every_layer(notebook):
    notebook.prepare("""calls, call = [], nn.Module.__call__
nn.Module.__call__ = lambda self, *args: calls.append(self in model) or call(self, *args)""")
    assert notebook.run(CLASSIFIER_LOOP, "sum(calls)", WEIGHTS)[1][0] == 24
