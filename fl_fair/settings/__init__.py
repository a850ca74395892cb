"""A run's config, as typed and checked settings."""
