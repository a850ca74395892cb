"""Hydra's multirun: a plan of jobs, checked whole, and then handed to a launcher."""
