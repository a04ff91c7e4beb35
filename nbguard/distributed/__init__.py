"""Diagnose runs of several processes, started by torch's own launchers.

Each process is a `Rank`: it posts its state on a `Board` and diagnoses its own failure. One process then reads the
board and makes the one report (`verdict`): the notebook for forked ranks (`launches`), and a rank itself under torchrun
(`script_rank`).
"""
