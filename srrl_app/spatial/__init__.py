"""Points, affines, grids and interpolation in patient space."""
