"""What the kernel says of a job's processes, threads and sockets."""
