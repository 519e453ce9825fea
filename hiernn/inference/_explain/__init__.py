"""Asking a model why, by changing its samples and asking again. Nothing here reads a gradient."""
