"""What a client does with each message."""
