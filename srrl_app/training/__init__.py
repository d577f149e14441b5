"""Training: the pipeline, value iteration, anchoring and the recipes."""
