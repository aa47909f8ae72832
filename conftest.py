"""What holds for every folder of tests."""

import os
from pathlib import Path

# Never the user's own cache. Parallel workers and subprocesses inherit this one.
os.environ["HORNBEAM_CACHE_DIR"] = os.path.abspath(
    os.environ.get("HORNBEAM_CACHE_DIR") or Path(__file__).parent / ".kernel_cache"
)
