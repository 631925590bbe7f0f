"""From bytes to items, splits and tokens. No torch."""
