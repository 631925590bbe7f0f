"""Whether this process can be ended without losing work.

A stop is heeded between a job's events, but importing torch or reading a large file gives none for seconds.
A run's files survive a kill, so that is worth waiting for only while there are steps to save.
"""

GRACE_SECONDS = 0.5  # for a job to stop by itself, before it is abandoned
RUNS_IN_MEMORY: set[object] = set()  # the sessions that are open
