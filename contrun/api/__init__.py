"""What the commands do, for them and for Python programs. `contrun.Client` is the public face."""
