"""Arguments that DataParallel divides wrongly among the GPUs."""
