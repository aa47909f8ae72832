"""The command that compiles ahead of time."""

import time
from tempfile import TemporaryFile

import click

from hornbeam.errors import HornbeamError
from hornbeam.runtime.compiler import disk_cache, loader, shipped


@click.command()
@click.argument("stages", nargs=-1, metavar="[STAGE]...")
def warmup(stages: tuple[str, ...]) -> None:
    """Compile whatever the install has not brought, so that later processes start at once.

    The stages are training, prediction and explanation; by default, all three.
    """
    from hornbeam.warmup import STAGES  # late: it imports SciPy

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
