"""Which rank, worker or wait a hang is to be blamed on."""
