"""Finds the rule for a table of score counts, which an audit prices and a fix delivers."""
