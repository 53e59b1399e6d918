"""The state folder: runs, their journals and logs, and durable writes."""
