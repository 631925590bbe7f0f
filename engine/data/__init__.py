"""From bytes to items, splits and tokens. No torch. loading.py is the way in."""
