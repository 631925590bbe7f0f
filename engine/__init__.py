"""Models, data, training and stored runs. Nothing here knows about terminals."""

import os

# torch reads this once. With huge pages, a large model's step spends far less time faulting in fresh memory.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
