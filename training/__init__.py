"""Simulation, training, calibration and evaluation."""
