"""One run's supervisor, and the resume policy that it follows."""
