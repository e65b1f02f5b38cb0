"""Data sets that the user need not bring: the built-in scenes, and public sets by name."""
