"""What several folders of `query` share, in the user's process and in helpers."""
