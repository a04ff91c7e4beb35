"""Run the notebook cases in tests/cases/ in a real IPython shell, each in a process of its own.

`python -m tests.harness [--guard] [--show] [--every-patch] CASE_OR_FOLDER...` prints what happens to each.
docs/development.md describes the format of a case.
"""

import contextlib
import faulthandler
import functools
import gc
import importlib
import inspect
import io
import json
import logging
import multiprocessing
import os
import random
import re
import signal
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from nbguard.distributed.forking import held_forks
from nbguard.settings import settings
from tests.ddp import forked_ranks
from tests.needs import VIRTUAL_GPUS, unmet

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

HIDES_FRAMES = sys.version_info >= (3, 11)  # before that, a wrapper cannot take its frame out of a traceback
CASES = Path(__file__).parent / "cases"
SECONDS = float(os.environ.get("NBGUARD_TEST_SECONDS", "300"))  # after which a case counts as hung
LONGEST_EXPLANATION = 2000
PRELOADED = (
    "IPython.core.completer",
    "IPython.core.magics.basic",
    "IPython.core.magics.config",
    "IPython.core.magics.history",
    "nbguard.api.guarding",
    "nbguard.magics.extension",
    "nbguard.patching.verify",
    "nbguard.render.drawing",
    "nbguard.virtual.installation",
)


@dataclass(frozen=True)
class Case:
    name: str
    header: dict
    cells: list

    @classmethod
    def read(cls, path):
        text = path.read_text(encoding="utf-8")
        header = re.sub(r"^# ?", "", text.split("# /// case\n")[1].split("# ///\n")[0], flags=re.M)
        parts = re.split(r"^# %% (\w+)\n", text, flags=re.M)[1:]
        return cls(path.stem, tomllib.loads(header), list(zip(parts[::2], parts[1::2], strict=True)))

    def cell(self, name):
        return next(source for title, source in self.cells if title == name)

    @property
    def lacks(self):
        """What the case needs and this environment does not have."""
        return unmet(*self.header.get("needs", ()), *[VIRTUAL_GPUS] * bool(self.header.get("gpus")))

    @property
    def is_faulty(self):
        return self.header["kind"] not in ("healthy", "unrelated", "lookalike")


def find_cases(*paths):
    return [Case.read(file) for path in paths for file in (sorted(path.rglob("*.py")) if path.is_dir() else [path])]


class Crashes(logging.Handler):
    """nbguard hides its own errors from users and logs them. Under test, each one is a failure."""

    def __init__(self):
        super().__init__()
        self.seen = []
        logging.getLogger("nbguard").addHandler(self)
        logging.getLogger("nbguard").setLevel(logging.DEBUG)

    def emit(self, record):
        if record.exc_info:
            self.seen.append(self.format(record))

    def check(self):
        seen, self.seen = self.seen, []
        assert not seen, "\n".join(seen)


class Session:
    """The shell of this process, with nbguard loaded. Without it, there are only its virtual GPUs."""

    def __init__(self, gpus=0, memory=None, loaded=True, card=None):
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config

        self.shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
        self.shell.run_line_magic("xmode", "Minimal")
        self.crashes = Crashes()
        if "bitsandbytes" in sys.modules and (launchers := sys.modules.get("accelerate.launchers")):
            # Accelerate refuses to fork after that import, which was `preload`'s and not the notebook's.
            launchers.are_libraries_initialized = lambda *names: []
        if not loaded:
            import nbguard

            self.gpus = nbguard.virtual_gpus(gpus, memory=memory, card=card) if gpus else contextlib.nullcontext()
            self.gpus.__enter__()
            return
        self.must("%load_ext nbguard")
        settings.trial_seconds = 120  # `tried` must not depend on speed
        if gpus:
            options = (f" --{name} {value}" for name, value in (("memory", memory), ("card", card)) if value)
            self.must(f"%nbguard gpus {gpus}{''.join(options)}")

    def run(self, source):
        """Run a cell; return its error, or None."""
        shown = getattr(sys, "last_value", None)
        with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(output):
            result = self.shell.run_cell(source, store_history=True)
        self.output = output.getvalue()
        self.crashes.check()
        swallowed = sys.last_value if getattr(sys, "last_value", None) is not shown else None
        del shown  # from Python 3.13 on, an error keeps this frame, and through it every earlier error
        return result.error_before_exec or result.error_in_exec or swallowed

    def must(self, source):
        if (error := self.run(source)) is not None:
            raise AssertionError(f"this cell failed:\n{source}") from error

    def __getitem__(self, expression):
        return self.shell.ev(expression)

    @property
    def findings(self):
        import nbguard

        report = nbguard.last_report()
        return [finding for finding in report.findings if finding.severity != "note"] if report else []


def in_new_process(function, *arguments):
    """Call a function as a new kernel would, in an empty folder. Forking spares importing torch again."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, tempfile.TemporaryFile("a+") as stacks:
        pid = os.fork()
        if pid == 0:
            os.setsid()
            faulthandler.register(signal.SIGUSR2, stacks)
            os.chdir(folder)
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            sender.send(_outcome(function, arguments))
            os._exit(0)
        sender.close()
        try:
            assert receiver.poll(SECONDS), f"the case timed out:\n{_where_it_hangs(pid, stacks)}"
            failure, result = receiver.recv()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    assert failure is None, failure
    return result


def _where_it_hangs(group, stacks):
    """The innermost frames of every thread, also in the ranks that the case has forked."""
    os.killpg(group, signal.SIGUSR2)
    time.sleep(2)
    stacks.seek(0)
    threads = re.split(r"^(?=Thread|Current thread)", stacks.read(), flags=re.M)
    return "\n".join(line for thread in threads for line in thread.splitlines()[:9])


def in_own_kernel(gpus=0):
    """Decorates a test, which then runs in a new process and gets a `session` with this many virtual GPUs."""

    def decorate(test):
        @functools.wraps(test)
        def run(**fixtures):
            preload()
            in_new_process(lambda: test(session=Session(gpus), **fixtures))

        signature = inspect.signature(test)
        run.__signature__ = signature.replace(
            parameters=[p for p in signature.parameters.values() if p.name != "session"]
        )
        return run

    return decorate


def hold_ranks_without_the_guard_too(launcher):
    """Or a launch would now and then hang in torch, for the reason that `nbguard.distributed.forking` gives."""
    launcher.MultiprocessContext._start = held_forks()(launcher.MultiprocessContext._start)


def seed_generators():
    """Or what a test draws would depend on chance, and on the tests that its worker ran before it."""
    random.seed(0)
    if "numpy" in sys.modules:
        importlib.import_module("numpy.random").seed(0)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)  # `torch.manual_seed` would also queue a seed for CUDA


def _outcome(function, arguments):
    try:
        import torch

        torch.set_num_threads(1)
        seed_generators()
        return None, function(*arguments)
    except BaseException:
        return traceback.format_exc(limit=-3), None


def _set_up(case, virtual, loaded=True):
    header = case.header
    session = Session(header.get("gpus", 0) if virtual else 0, header.get("memory"), loaded, header.get("card"))
    for title, source in case.cells:
        if title == "setup":
            session.must(source)
    return session


def missing_facts(finding, facts):
    parts = [finding.title, finding.cause, json.dumps(finding.facts, ensure_ascii=False)]
    text = " ".join(parts + [patch.title for patch in finding.patches]).lower()
    assert len(text) <= LONGEST_EXPLANATION, f"the explanation is too long: {text}"
    text += " " + re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    patterns = {f: rf"(?<![\w.]){f}(?!\w|\.\d)" if re.fullmatch(r"-?\d+", f) else re.escape(f.lower()) for f in facts}
    return [fact for fact, pattern in patterns.items() if not re.search(pattern, text)]


def _try_patch(session, case, code, is_first):
    from torch.nn import DataParallel

    assert not re.search(r"^\s*(%nbguard|import nbguard|from nbguard)", code, re.M), "the patch needs nbguard"
    replicas, replicate = [1], DataParallel.replicate

    def counting(self, module, device_ids):
        replicas.append(len(device_ids))
        return replicate(self, module, device_ids)

    DataParallel.replicate = counting
    if "torch.distributed.run" in code:
        forked_ranks.install()
    session.must(code)
    if is_first and case.header.get("gpus", 0) > 1 and not case.header.get("one_gpu_ok"):
        assert max(replicas) > 1, f"the first patch gave up the other GPUs:\n{code}"
    if not is_first and case.header.get("check_first_only"):
        return
    try:
        session.must(case.cell("check"))
    except AssertionError as error:
        raise AssertionError(f"the check fails after this patch:\n{code}") from error.__cause__


def _train(case, guarded, virtual, loaded=True, in_turn=False):
    """The session after the case's training cell, that cell's error, and all that the cells have left behind."""
    from tests.traces import finish_trace, start_trace

    trace = start_trace(in_turn) if virtual else None
    session = _set_up(case, virtual, loaded)
    error = session.run(("%%guard\n" if guarded else "") + case.cell("train"))
    return session, error, trace and finish_trace(trace, session.shell.user_ns, error)


def trace_of(case, *, loaded, guarded=False, in_turn=False):
    return in_new_process(lambda: _train(case, guarded, True, loaded, in_turn)[2])


def assert_no_trace(case, loaded, guarded):
    """Both runs with nbguard have left what a run without it does, but for what two runs without it disagree on."""
    plain = trace_of(case, loaded=False)
    differences = loaded.differences(plain) | guarded.differences(plain)
    if differences and case.header.get("gpus", 0) > 1:  # replicas may have raced
        plain = trace_of(case, loaded=False, in_turn=True)
        again = (trace_of(case, loaded=True, guarded=flag, in_turn=True) for flag in (False, True))
        differences = set().union(*(trace.differences(plain) for trace in again))
    if differences:
        differences -= trace_of(case, loaded=False, in_turn=True).differences(plain)
    assert not differences, f"nbguard has changed {sorted(differences)[:12]}"


def _fail_and_repair(case, guarded, virtual, index):
    session, error, trace = _train(case, guarded, virtual)
    return _judge_and_repair(session, error, case, guarded, virtual, index), trace


def _judge_and_repair(session, error, case, guarded, virtual, index):
    import nbguard

    expected = case.header.get("raises")
    if guarded and case.header["kind"] not in ("healthy", "unrelated", "silent"):
        assert error is not None or not expected, "the guarded cell did not fail"
    elif expected:
        wordings = expected if isinstance(expected, list) else [expected]
        assert any(wording in f"{type(error).__name__}: {error}" for wording in wordings), f"the cell gave {error!r}"
    elif error is not None:
        raise AssertionError("the cell failed") from error
    report = nbguard.last_report()
    with_notes = list(report.findings) if report else []
    misled = [finding.rule for finding in with_notes if finding.rule in case.header.get("near", ())]
    assert not misled, f"{misled} took a near miss for its own cause:\n{report}"
    if case.header["kind"] == "lookalike" and not session.findings and "rule" not in case.header:
        return None
    if case.header["kind"] in ("healthy", "unrelated"):
        assert not session.findings, f"a false alarm:\n{report}"
        if case.header["kind"] == "healthy":
            session.must(case.cell("check"))
        return None
    findings = session.findings or [note for note in with_notes if note.rule == case.header.get("rule")]
    assert findings, f"nothing was reported for {error!r}"
    finding = findings[0]
    assert finding.rule == case.header.get("rule", finding.rule), f"the wrong rule came first:\n{report}"
    if case.is_faulty:
        missing = missing_facts(finding, case.header["facts"])
        assert not missing, f"{missing} missing:\n{report}"
        assert bool(finding.patches) != case.header.get("advice_only", False), f"patches were or weren't due:\n{report}"
    assert finding.patches or finding.advice or finding.severity == "note"
    needs_reset = case.header.get("restart") and not guarded
    if finding.patches and (virtual or not needs_reset):
        if needs_reset:
            session.must("%nbguard gpus reset")
        _try_patch(session, case, finding.patches[index].code, is_first=index == 0)
    return report


def _repair_after_restart(case, code, virtual, is_first):
    _try_patch(_set_up(case, virtual), case, code, is_first)


def _repair_without_nbguard(case, code):
    """It spares a later patch the time of the diagnosis."""
    session = _set_up(case, True, loaded=False)
    session.run(case.cell("train"))
    _try_patch(session, case, code, is_first=False)


def play(case, *, guarded=False, every_patch=False, fresh=True, traces=None):
    """Assert all that a case promises, and return its report. What the run left behind is added to `traces`.

    The first patch, or every one, must work in the kernel as the failure left it; the first after a restart too.
    """
    report, trace = in_new_process(_fail_and_repair, case, guarded, True, 0)
    if traces is not None:
        traces.append(trace)
    patches = report.findings[0].patches if report else ()
    needs_restart = case.header.get("restart") and not guarded
    for index in range(1, len(patches) if every_patch else 0):
        if needs_restart:
            in_new_process(_repair_after_restart, case, patches[index].code, True, False)
        elif guarded or "saved_at=" in patches[index].code:  # it resumes only the run that it is for
            in_new_process(_fail_and_repair, case, guarded, True, index)
        else:
            in_new_process(_repair_without_nbguard, case, patches[index].code)
    if patches and (fresh or needs_restart) and not case.header.get("work_done"):
        in_new_process(_repair_after_restart, case, patches[0].code, True, True)
    return report


def preload(cases=()):
    """Import once what nearly every case needs, and the slower libraries that any of these cases names."""
    os.environ.update(TOKENIZERS_PARALLELISM="false", OMP_NUM_THREADS="1", MPLBACKEND="agg")
    import datasets  # noqa: F401
    import IPython  # noqa: F401
    import libcst.metadata  # noqa: F401
    import matplotlib.backends.backend_agg  # noqa: F401
    from transformers import BertModel, GPT2Model, Trainer  # noqa: F401

    for library in ("lightning", "peft", "sentence_transformers", "trl"):
        if any(library in source for case in cases if not case.lacks for _, source in case.cells):
            importlib.import_module("trl.trainer.sft_trainer" if library == "trl" else library)
    for library in ("bitsandbytes", "timm", "torchvision"):
        if any(library in case.header.get("needs", ()) for case in cases if not case.lacks):
            importlib.import_module(library)
    # Importing bitsandbytes calls torch.compile, which turns this off for the whole process.
    sys.modules["torch"].distributions.Distribution.set_default_validate_args(True)
    for module in PRELOADED:
        importlib.import_module(module)
    importlib.import_module("nbguard.engine").rules()
    templates = importlib.import_module("nbguard.render.html").templates()
    for name in templates.list_templates(extensions=["html"]):
        templates.get_template(name)
    gc.freeze()  # or each fork's first collection would copy all of this


def main(arguments):
    cases = find_cases(*(Path(argument) for argument in arguments if not argument.startswith("--")))
    preload(cases)
    guarded, failures = "--guard" in arguments, 0
    for case in cases:
        if case.lacks:
            print(f"skipped {case.name}: needs {', '.join(case.lacks)}", flush=True)
            continue
        try:
            is_guarded = guarded or case.header.get("guard", False)
            report = play(case, guarded=is_guarded, every_patch="--every-patch" in arguments)
        except AssertionError as error:
            failures += 1
            print(f"FAILED {case.name}\n{str(error)[-2500:]}", flush=True)
            continue
        print(f"ok {case.name}", flush=True)
        if report and "--show" in arguments:
            print(report, *(f"\n# Patch {number}\n{patch.code}" for number, _, patch in report.numbered_patches()))
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
