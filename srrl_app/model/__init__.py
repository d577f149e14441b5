"""The networks, the value function and the bundle that stores them."""
