"""The page and the figures of `fl-fair reproduce`."""
