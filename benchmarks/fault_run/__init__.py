"""The long seeded fault run. Start it with `python -m benchmarks.fault_run`."""
