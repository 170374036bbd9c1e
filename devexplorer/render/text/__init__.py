"""Records as plain text, for terminals."""
