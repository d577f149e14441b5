"""The REST API, which implements the MONAI Label protocol, and the viewer."""
