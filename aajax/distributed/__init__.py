"""Where a run happens: devices, TPU types, several hosts, preemption, and forecasts of cost."""
