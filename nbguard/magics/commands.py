"""`%nbguard` and `%%guard`."""

import sys
from collections.abc import Callable

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class

from nbguard import engine, virtual
from nbguard.magics.display import show
from nbguard.magics.headers import PARSERS, OneLineParser
from nbguard.report import Report
from nbguard.report.wording import counted


@magics_class
class NbguardMagics(Magics):
    shell: InteractiveShell

    def register(self) -> Callable[[], None]:
        """Add the magics to the shell. Returns a way to remove them."""
        self.shell.register_magics(self)
        manager = self.shell.magics_manager

        def remove() -> None:
            for kind, magics in self.magics.items():
                for name in magics:
                    manager.magics[kind].pop(name, None)
            manager.registry.pop(type(self).__name__, None)
            self.shell.configurables.remove(self)

        return remove

    @cell_magic
    def guard(self, line: str, cell: str) -> None:
        """Run the cell as a normal cell, and diagnose it if it fails.

        %%guard [--keep-going] [--no-panel]
        """
        # A typed cell gets here only with a wrong argument; see `hide_headers`.
        PARSERS["guard"].parse_line(line)
        self.shell.run_cell(f"%%guard {line}\n{cell}")

    @line_magic
    def nbguard(self, line: str) -> None:
        """Work with nbguard's reports, lessons and virtual GPUs.

        %nbguard fix [N]          put patch N (default 1) of the last report in a cell
        %nbguard explain [RULE]   a rule's lesson; by default, that of the last report
        %nbguard report           the last report as Markdown
        %nbguard gpus [N [--memory 2GB] | off | reset]   virtual GPUs; bare, it lists the devices
        """
        commands = {"fix": self._fix, "explain": self._explain, "report": self._report, "gpus": self._gpus}
        name, *arguments = line.split(maxsplit=1) or [""]
        if name not in commands:
            problem = f"unknown command {name!r}" if name else "a command is needed"
            raise UsageError(f"{problem}. Usage: %nbguard {' | '.join(commands)}")
        commands[name]("".join(arguments))

    def _fix(self, line: str) -> None:
        parser = OneLineParser("%nbguard fix", "[N]")
        parser.add_argument("N", nargs="?", type=int, default=1)
        number = parser.parse_line(line).N
        patches = [patch for _, _, patch in _last_report().numbered_patches()]
        if not 1 <= number <= len(patches):
            parser.error(f"there is no patch {number}: the last report has {counted(len(patches), 'patch', 'patches')}")
        history = self.shell.history_manager
        typed = history.input_hist_raw[-1].strip() if history and history.input_hist_raw else ""
        # Replacing the cell is the one route that every front end has, but it must not erase other code.
        alone = typed.lstrip("%").startswith("nbguard") and "\n" not in typed
        self.shell.set_next_input(patches[number - 1].code, replace=alone)

    def _explain(self, line: str) -> None:
        from nbguard.render.html import lesson_html

        parser = OneLineParser("%nbguard explain", "[RULE]")
        parser.add_argument("RULE", nargs="?")
        name, report = parser.parse_line(line).RULE, engine.last_report()
        lessons = {rule.name: rule.lesson for rule in engine.rules()}
        if name is None and report is None:
            width = max(map(len, lessons))
            print("\n".join(f"{rule:{width}}  {lesson.splitlines()[0]}" for rule, lesson in lessons.items()))
            return
        name = name or _last_report().findings[0].rule
        if name not in lessons:
            parser.error(f"there is no rule {name!r}; the rules are {', '.join(lessons)}")
        show(self.shell, f"{name}\n\n{lessons[name]}", lambda: lesson_html(name, lessons[name]))

    def _report(self, line: str) -> None:
        from nbguard.render.markdown import as_markdown

        OneLineParser("%nbguard report", "").parse_line(line)
        print(as_markdown(_last_report()))

    def _gpus(self, line: str) -> None:
        parser = OneLineParser("%nbguard gpus", "[N [--memory 2GB] | off | reset]")
        parser.add_argument("N", nargs="?")
        parser.add_argument("--memory")
        options = parser.parse_line(line)
        switches = {"off": virtual.disable, "reset": virtual.reset, None: lambda: __import__("torch")}
        if options.N in switches and options.memory is not None:
            parser.error("--memory goes with a number of GPUs")
        if options.N not in switches and not options.N.isdecimal():
            parser.error(f"{options.N!r} is not a number of GPUs")
        try:
            if options.N in switches:
                switches[options.N]()
            else:
                virtual.enable(int(options.N), memory=options.memory)
        except (ValueError, virtual.VirtualGpuError) as refusal:
            raise UsageError(str(refusal)) from None
        devices = engine.environment().devices if "torch" in sys.modules else ()
        print("\n".join(devices) or "No GPUs. `%nbguard gpus 2` makes two virtual ones.")


def _last_report() -> Report:
    report = engine.last_report()
    if report is None:
        raise UsageError("there is no report: the last failure, if any, had no cause that nbguard knows")
    return report
