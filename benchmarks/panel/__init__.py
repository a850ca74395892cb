"""The default settings on real federations, beside central models on the same rows."""
