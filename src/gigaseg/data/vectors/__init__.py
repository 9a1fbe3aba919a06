"""Labels and areas of interest that are drawn as shapes."""
