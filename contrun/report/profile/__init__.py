"""`contrun profile`: py-spy's samples of a live job, as tables and a flame graph."""
