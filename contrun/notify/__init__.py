"""Notifications about runs, sent through Apprise."""
