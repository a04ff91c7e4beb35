"""Code that works on a model but not on its DataParallel replicas."""
