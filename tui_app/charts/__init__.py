"""Charts as Rich text of an exact size, for the playground and the headless commands alike.

They use the terminal's named colours, and shapes that differ without them. `text.to_ascii` makes one plain.
"""
