"""Run a script as Python would, and give its failure the report that a cell would get.

To the rules a script is a notebook with no cells, so each patch is the whole script, edited; or else it is some flags
to add (`flags`). The command line turns an edited script into a diff (`diffs`), and a notebook into a cell.
"""
