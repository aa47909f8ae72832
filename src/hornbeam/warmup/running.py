"""What `hornbeam warmup` does. It needs no extra, since it is run in the images of servers."""

import time
from collections.abc import Sequence
from tempfile import TemporaryFile

from hornbeam.errors import HornbeamError
from hornbeam.runtime.compiler import disk_cache, loader, shipped
from hornbeam.warmup import STAGES


def warm_up(stages: Sequence[str]) -> None:
    """Run some stages of the tour, or else all, and print where their machine code is."""
    if unknown := set(stages) - STAGES.keys():
        raise HornbeamError(f"There is no stage {min(unknown)!r}. The stages are {', '.join(STAGES)}.")
    folder = loader.cache_folder()
    if folder is None:
        raise HornbeamError("This user has no home folder to keep machine code in. Set HORNBEAM_CACHE_DIR.")
    disk_cache.make(folder)
    if exposed := disk_cache.exposed_part(folder):
        raise HornbeamError(f"Another user owns or can write to {exposed}, so its code would not be loaded.")
    TemporaryFile(dir=folder).close()  # other commands go on without a cache, but this one would be in vain
    for stage in stages or STAGES:
        start = time.perf_counter()
        for part in STAGES[stage]:
            part()
        print(f"Ready for {stage} after {time.perf_counter() - start:.1f} s", flush=True)
    archive = shipped.archive()
    if archive is None or loader.compiled_kernels():
        print(f"The machine code is in {folder}")
    else:
        print(f"The install has brought the machine code, for {archive.comment.decode()}")
