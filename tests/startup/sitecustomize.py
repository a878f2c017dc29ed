"""Python runs this at start-up in the processes that tests start.

Collecting garbage among PyTorch's and fairseq's modules would take a quarter of their time.
"""

import atexit
import gc

import warm

warm.hand_over()
gc.set_threshold(200_000)
atexit.register(gc.freeze)
