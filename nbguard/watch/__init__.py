"""What `%%guard`, `%%shapes` and `check` observe. It hands scenes to the engine, and knows no rule."""
