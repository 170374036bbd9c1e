"""Questions about the machine and this process, answered as model records."""
