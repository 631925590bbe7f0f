"""Models, data, training and stored runs. Nothing here knows about terminals."""

import os

# torch's threads spin for milliseconds while they wait for each other. When anything else wants a core,
# that makes small models many times slower. OpenMP reads this once, as torch is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")
