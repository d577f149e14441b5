"""The part of the module that needs no Qt. It uses only packages that 3D Slicer ships."""
