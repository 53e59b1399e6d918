"""What a job prints: whether it is new, and the step and loss in it."""
