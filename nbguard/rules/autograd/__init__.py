"""Faults in the graph that `backward` walks."""
