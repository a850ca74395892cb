"""Users' files in, rows or counts out: the readers, counts files, and the merging of sites."""
