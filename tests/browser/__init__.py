"""Tests that drive a real JupyterLab through Chromium."""
