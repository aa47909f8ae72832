"""Rows on a device. The growth loop stays on the host, and its steps launch kernels."""

from hornbeam.binning.cuts import Cuts
from hornbeam.cuda.bins import DeviceBins
from hornbeam.cuda.leaves import device_leaf_passes
from hornbeam.cuda.memory import DeviceMirrors
from hornbeam.cuda.partition import DevicePartitioner
from hornbeam.cuda.passes import DevicePasses
from hornbeam.cuda.search import DeviceSearch
from hornbeam.data.gradients import Gradients
from hornbeam.runtime.communicator import LOCAL
from hornbeam.runtime.team import Team
from hornbeam.tree.backends.base import RowBackend, TreeState, TreeSteps
from hornbeam.tree.config import TreeConfig
from hornbeam.tree.passes import RowPasses


class HistOnDevice(RowBackend):
    """Bins on a device. It reads and changes the copies that `mirrors` has of the gradients and margins."""

    def __init__(self, bins: DeviceBins, mirrors: DeviceMirrors) -> None:
        super().__init__(Team(1), LOCAL)
        self._bins, self._mirrors = bins, mirrors

    @property
    def cuts(self) -> Cuts:
        return self._bins.cuts

    def row_passes(self, config: TreeConfig, team: Team) -> RowPasses:
        mirrors = self._mirrors.copy()  # to be freed with the steps
        return DevicePasses(config.rows, mirrors, self.callbacks)

    def tree_steps(self, state: TreeState) -> TreeSteps:
        assert isinstance(state.passes, DevicePasses)
        mirrors, as_kernel = state.passes.mirrors, self.callbacks.as_kernel
        partitioner = DevicePartitioner(self._bins, state, mirrors)
        search = DeviceSearch(self._bins, state, partitioner, mirrors)
        return TreeSteps(
            init_root=as_kernel(partitioner.init_root),
            partition=as_kernel(partitioner.partition),
            find_splits=as_kernel(search.find_splits),
            candidates=search.winners,
            leaves=device_leaf_passes(state, partitioner, mirrors, self.callbacks),
        )

    def fetch_gradients(self, gradients: Gradients) -> Gradients:
        self._mirrors.fetch(gradients.grad, gradients.hess)
        return gradients
