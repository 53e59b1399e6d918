"""Starting and ending jobs. `job` is the protocol; Docker and the host implement it."""
