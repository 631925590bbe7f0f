"""Models, data, training and stored runs. Nothing here knows about terminals."""

from engine.spinning import choose_spin_count

choose_spin_count()
