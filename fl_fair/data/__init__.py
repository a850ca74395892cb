"""Files in, each client's arrays out."""
