"""From the facts of an ended attempt to its cause, and from a run to the explanation that `why` prints."""
