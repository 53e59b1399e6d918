"""What is made of a run's samples: reports, metrics and profiles."""
