"""The paper's recipe: an encoder trained on outcomes, then value iteration on its features."""
