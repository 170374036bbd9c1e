"""Tests that download packages into clean environments. `--installs` chooses them."""
