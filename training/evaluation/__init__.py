"""Scores a bundle beside simple baselines. docs/evaluation.md defines each score."""
