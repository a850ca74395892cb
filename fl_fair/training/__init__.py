"""What a client does with torch: models, losses, optimisers and trainers."""
