"""Frozen records, their JSON form, and small parts that every layer shares. It does no I/O."""
