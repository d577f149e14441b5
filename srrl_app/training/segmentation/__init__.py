"""Training of the shipped bundle: its outline network and its value function."""
