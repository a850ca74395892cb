"""The typed settings that the config becomes."""
