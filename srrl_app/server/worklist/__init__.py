"""The worklist, and the durable queue that searches its series in the background."""
