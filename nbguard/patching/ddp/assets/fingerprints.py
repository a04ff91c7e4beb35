"""Notice a definition or a setting that has changed since the script was written."""

import ast
import contextlib
import zlib


def fingerprint(name, notebook):
    """Of a setting's value, or else of the statement that last defined the name. None if there is none."""
    with contextlib.suppress(KeyError, SyntaxError, TypeError, ValueError):
        if type(notebook[name]) in (bool, int, float, str, type(None), tuple, list, dict):
            ast.literal_eval(repr(notebook[name]))
            return zlib.crc32(repr(notebook[name]).encode())
    for cell in reversed([cell for cell in notebook.get("In", ()) if name in cell]):
        with contextlib.suppress(SyntaxError, ValueError):
            for statement in reversed(ast.parse(cell).body):
                targets = [getattr(target, "id", None) for target in getattr(statement, "targets", ())]
                if name in (getattr(statement, "name", None), *targets):
                    return zlib.crc32(ast.unparse(statement).encode())
    return None


def require_unchanged(notebook, fingerprints):
    """The script has its own copy of these definitions and settings."""
    for name, before in fingerprints.items():
        if fingerprint(name, notebook) not in (before, None):
            raise RuntimeError(
                f"`{name}` has changed since the script was written. Run `%nbguard ddp` again, or change it in the "
                "script too and take it out of `require_unchanged`."
            )
