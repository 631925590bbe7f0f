"""The hardware: devices, precision, threads, memory, and training across processes."""
