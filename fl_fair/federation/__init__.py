"""Flower: what a client and the server do, and where they run."""
