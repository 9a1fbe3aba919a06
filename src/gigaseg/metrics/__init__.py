"""Scores, from counts that add up over windows."""
