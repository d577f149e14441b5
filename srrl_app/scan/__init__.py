"""CT scans in patient space: readers, geometry and cube sampling."""
