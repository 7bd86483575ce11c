"""Where the method runs: devices, threads and ranks, and the checks and timings of their kernels."""
