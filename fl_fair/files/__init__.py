"""Reads users' files as rows or as counts, and adds up the counts of several sites."""
