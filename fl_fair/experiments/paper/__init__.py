"""The experiments of Hamman and Dutta (2024), and how ours compare with what they report."""
