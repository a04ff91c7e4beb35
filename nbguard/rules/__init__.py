"""One file for each cause: its lesson as the docstring, and a `check(scene)` that returns a finding or None.

Files whose names start with an underscore hold what the rules of a family share.
"""
