"""The pieces of an audit: its breakdowns, flags, budget checks, fixes and diagnosis."""
