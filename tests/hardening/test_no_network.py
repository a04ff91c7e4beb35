"""nbguard makes no network call. An audit hook watches the test's own process, and refuses any before it is made."""

import os
import re
import socket
import sys

import pytest

import nbguard
from tests.hardening.test_shared_reports import DATA, LOOP, QUOTING
from tests.harness import in_own_kernel
from tests.samples import CONTRASTIVE
from tests.samples import LOOP as UNEVEN_LOOP

_WAYS_OUT = ("socket.", "urllib.", "http.", "ftplib.", "smtplib.", "webbrowser.", "subprocess.", "os.system", "os.exec")


def listen():
    """The attempts from now on. Starting a program counts, as the hook could not see what that does."""
    attempts = []

    def hook(event, arguments):
        if event.startswith(_WAYS_OUT) and event != "socket.gethostname":
            attempts.append((event, repr(arguments)[:200]))
            raise PermissionError(event)

    sys.addaudithook(hook)
    with pytest.raises(PermissionError):
        socket.socket()
    assert attempts.pop()[0] == "socket.__new__"
    return attempts


@in_own_kernel()
def test_loading_and_every_magic_stay_on_the_machine(session):
    from nbguard.render.html import as_html

    attempts = listen()
    for cell in ("%reload_ext nbguard", "%nbguard gpus 2", CONTRASTIVE, "loader = DataLoader(pairs, 16)"):
        session.must(cell)
    for header in ("", "%%guard\n", "%%shapes\n"):
        assert session.run(header + UNEVEN_LOOP)
        assert session.findings
    assert re.findall(r"https?:|url\(|@import|src=\"(?!data:)|href=|fetch\(", as_html(nbguard.last_report())) == []
    for command in ("fix", "explain", "report", "release", "split loader", "check net loader", "gpus"):
        session.must(f"%nbguard {command}")
    session.must("%%diagnose\nRuntimeError: CUDA error: device-side assert triggered")
    assert attempts == []


@in_own_kernel()
def test_the_rule_that_looks_at_another_checkpoint_does_not_ask_the_hub(session):
    from huggingface_hub import constants

    constants.HF_HUB_OFFLINE = False
    os.environ.pop("HF_HUB_OFFLINE", None)
    session.must(DATA + QUOTING["tokenizer-from-another-checkpoint"][0])
    session.must("bert.name_or_path = 'nobody/not-in-the-cache'")
    attempts = listen()
    session.run(LOOP)
    assert "nobody/not-in-the-cache" in session.findings[0].cause
    assert attempts == []
