# Writes to wandb/ in the run directory, or in WANDB_DIR. `wandb sync` uploads its offline-run-*
# folders, one for each start. W&B's error reporting is switched off.
name: wandb
mode: null  # offline or online; null is WANDB_MODE, or else offline
project: null  # WANDB_PROJECT, or else fl-fair
