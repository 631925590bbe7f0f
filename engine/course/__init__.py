"""Lessons, what they claim, whether it held, and how far a learner has come."""
