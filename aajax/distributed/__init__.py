"""The hardware that a run uses: devices, TPU types, several hosts, and TPUs that are not there."""
