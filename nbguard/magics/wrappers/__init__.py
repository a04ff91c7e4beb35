"""Cell magics that run their cell as a normal cell and do something around it, one to a file.

Each has a `PARSER`, and a context manager `around(shell, options)` that is left with the cell's error, if any. Its
docstring is the magic's help. These files load with the extension, so they import anything heavy only when called.
"""
