"""Between attempts: moving damage aside, restoring a checkpoint, and undoing a rollback."""
