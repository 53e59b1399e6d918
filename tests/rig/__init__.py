"""Real parts for tests and benchmarks: engines, images, users, sshd and a disk. None needs pytest."""
