"""The tests, and under `rig` the real parts that they and the benchmarks run on."""
