"""What a client does with torch."""
