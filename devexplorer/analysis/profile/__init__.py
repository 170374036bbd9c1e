"""What recordings, traces and watched cells add up to."""
