//! Kernels, thunks and collectives that run scheduled HLO on host and CUDA devices.
