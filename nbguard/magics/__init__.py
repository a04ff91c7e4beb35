"""nbguard inside IPython: the events that it listens to, and its magics."""
