"""The table of counts: counting rows, score bins and privacy noise."""
