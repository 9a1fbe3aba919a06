"""Scoring finished maps against the truth."""
