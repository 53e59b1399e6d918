"""Taking checkpoints and backups."""
