"""The Qt widgets of the panel."""
