"""When one rank dies, the launcher terminates the rest within a moment. Keep a survivor alive until it has reported."""

import signal
import threading
from types import FrameType


class HeldTermination:
    """Puts SIGTERM off, unless the program handles that signal itself. One that came meanwhile acts on release."""

    def __init__(self) -> None:
        self.is_pending = False
        self._is_held = False

    def hold(self) -> None:
        if not self._is_held and _is_main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            self._is_held = True
            signal.signal(signal.SIGTERM, self._note)

    def release(self) -> None:
        if not self._is_held or not _is_main_thread():
            return
        self._is_held = False
        if signal.getsignal(signal.SIGTERM) == self._note:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self.is_pending:
            signal.raise_signal(signal.SIGTERM)

    def _note(self, _number: int, _frame: FrameType | None) -> None:
        self.is_pending = True


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
