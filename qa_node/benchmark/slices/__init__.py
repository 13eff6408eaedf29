"""The suite of real multi-phase slices: its file, its split, and the faults that are simulated in it."""
