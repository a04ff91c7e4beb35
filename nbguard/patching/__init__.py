"""Source edits that keep the user's names, comments and layout, shared by all rules."""
