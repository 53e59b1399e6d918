"""This host's own queue: the dispatcher, and what keeps it alive over logouts and reboots."""
