"""Turn a training cell into a script for torchrun, and a cell that launches it and takes its results back.

Every rank runs the user's code on the whole of each batch, and so holds the same losses, metrics and decisions. Only
the loading and the model's forward and backward are shared out, by the code in `assets/`, which goes with the script.
"""
