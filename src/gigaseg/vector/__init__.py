"""From maps to polygons."""
