"""What a run learns. base.py says what a task is, and next_token.py is the one to read first."""
