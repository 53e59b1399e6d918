"""Recording what a run used, comparing two runs, and handing one on as an archive."""
