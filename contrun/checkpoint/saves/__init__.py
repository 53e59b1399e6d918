"""Reading a job's own saves: their formats, whether they are whole, and whether they are at rest."""
