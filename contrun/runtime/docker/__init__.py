"""The Docker runtime. Nothing outside this package imports the Docker SDK."""
