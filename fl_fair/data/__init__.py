"""Turns a data set into each client's arrays: loading, dealing, and the shared encoding."""
