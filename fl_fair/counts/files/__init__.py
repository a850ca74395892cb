"""Counts users' files, stores a site's counts, and adds up those of several sites."""
