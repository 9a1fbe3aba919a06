"""Pictures of results, and the generated scene of the demo."""
