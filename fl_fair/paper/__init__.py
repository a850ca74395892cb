"""The paper's experiments, and the page that compares their results with the published ones."""
