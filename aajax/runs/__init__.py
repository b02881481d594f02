"""What every run shares: arguments, config, workdir, logs, checkpoints and progress."""
