"""Outputs that DataParallel cannot join, or joins wrongly."""
