# Writes to wandb/ in the run directory, or in WANDB_DIR.
name: wandb
mode: null  # offline or online; null is WANDB_MODE, or else offline
project: null  # WANDB_PROJECT, or else fl-fair
