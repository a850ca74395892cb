"""Real sites: their keys, their processes, and the guard that holds them to their policy."""
