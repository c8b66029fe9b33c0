"""Turns a trained model into what a server runs."""
