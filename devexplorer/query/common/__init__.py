"""Queries and bookkeeping that run both in the user's process and in helpers."""
