"""Every diagnosis. To add a cause, write a function that yields Proposals, and name it here."""

from gpuledger.diagnosis.gpu.drift import drift
from gpuledger.diagnosis.gpu.gaps import launch_latency, queue_stall
from gpuledger.diagnosis.gpu.migrations import unified_memory_migration
from gpuledger.diagnosis.gpu.pageable import pageable_transfers
from gpuledger.diagnosis.gpu.round_trips import round_trips
from gpuledger.diagnosis.gpu.sharing import shared_gpu
from gpuledger.diagnosis.gpu.small_transfers import small_transfers
from gpuledger.diagnosis.gpu.streams import copy_engine, default_stream
from gpuledger.diagnosis.gpu.transfer_bound import transfer_bound
from gpuledger.diagnosis.gpu.turns import serial_gpus
from gpuledger.diagnosis.host.allocator import allocator
from gpuledger.diagnosis.host.autotuning import autotuning
from gpuledger.diagnosis.host.delays import gil, recompiling
from gpuledger.diagnosis.host.dispatch import dispatch_bound
from gpuledger.diagnosis.host.pauses import pauses
from gpuledger.diagnosis.host.syncs import sync_stall
from gpuledger.diagnosis.host.unstable import unstable_iterations
from gpuledger.diagnosis.host.work import host_bound
from gpuledger.diagnosis.kernels.bound import kernel_bound
from gpuledger.diagnosis.kernels.fusing import unfused_kernels
from gpuledger.diagnosis.kernels.layout import layout_conversion
from gpuledger.diagnosis.kernels.precision import misaligned, precision
from gpuledger.diagnosis.kernels.small_grid import small_grid
from gpuledger.diagnosis.ranks.bubble import pipeline_bubble
from gpuledger.diagnosis.ranks.exposed import exposed_communication
from gpuledger.diagnosis.ranks.straggler import straggler

# These need a run that is long enough to show what the host usually does.
ON_THE_HOST = (
    *(host_bound, sync_stall, dispatch_bound, unstable_iterations),
    *(allocator, recompiling, autotuning, pauses, gil),
)
ON_THE_GPU = (
    *(launch_latency, queue_stall, default_stream, copy_engine, serial_gpus, shared_gpu, drift),
    *(small_transfers, pageable_transfers, transfer_bound, round_trips, unified_memory_migration),
    *(kernel_bound, layout_conversion, precision, misaligned, unfused_kernels, small_grid),
)
BETWEEN_RANKS = (straggler, pipeline_bubble, exposed_communication)
