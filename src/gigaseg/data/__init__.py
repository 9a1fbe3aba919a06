"""Labelled images, as users have them."""
