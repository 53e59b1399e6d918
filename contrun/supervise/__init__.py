"""The background processes: a supervisor for each started run, and the dispatcher."""
