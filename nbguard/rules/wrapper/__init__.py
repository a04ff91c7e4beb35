"""Code that treats a DataParallel wrapper as if it were the model inside it."""
