"""The MONAI Label protocol, independent of any web framework. The server and the app share it."""
