"""A job's use of CPU, memory, disks and GPUs, and the flight recorder that keeps it."""
