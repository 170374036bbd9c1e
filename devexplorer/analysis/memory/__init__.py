"""Where a device's memory is, and why it ran out."""
