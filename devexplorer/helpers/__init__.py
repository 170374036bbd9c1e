"""The small programs that run queries outside the kernel."""
