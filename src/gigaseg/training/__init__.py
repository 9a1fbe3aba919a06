"""From scenes and a recipe to a trained model."""
