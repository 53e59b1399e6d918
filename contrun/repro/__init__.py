"""Getting an image ready, recording what a run used, and repeating or handing it on."""
