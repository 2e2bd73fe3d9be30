"""Which record each row of each step holds, and checkpoints. Pure."""
