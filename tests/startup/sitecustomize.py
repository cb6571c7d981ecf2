"""Runs first in each Python process that a test starts.

Collecting garbage among torch's million objects, while they are imported and again at exit, takes a fifth of such a
process's time.
"""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
