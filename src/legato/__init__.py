"""Legato."""
