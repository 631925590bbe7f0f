"""Charts as Rich text of an exact size, for the playground and the headless commands alike.

They use the terminal's named colours, and stay readable without colour. `text.to_ascii` converts to ASCII.
"""
