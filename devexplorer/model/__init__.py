"""Frozen records and their JSON form. No I/O."""
