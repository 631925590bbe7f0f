"""The course: its lessons, the checks of their claims, and a learner's progress."""
