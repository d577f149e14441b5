"""Search a whole scan for possible nodules."""
