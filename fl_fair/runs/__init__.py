"""What is stored: run directories and counts files."""
