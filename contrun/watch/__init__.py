"""Watching a running job from outside: samples, progress, stacks and the verdict on a hang."""
