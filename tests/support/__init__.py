"""What the tests share: the simulated driver, stand-ins for frameworks, kernels and samples."""
