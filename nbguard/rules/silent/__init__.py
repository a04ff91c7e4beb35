"""Runs that finish, and learn the wrong thing. Only watching them can tell."""
