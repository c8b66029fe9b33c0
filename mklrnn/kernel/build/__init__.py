"""Compiling, loading, and the settings that choose what is loaded."""
