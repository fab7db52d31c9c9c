"""Judges clusters as a pass would, and changes nothing."""
