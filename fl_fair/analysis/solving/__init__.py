"""The most accurate decision rule within a budget, with a proof that it is."""
