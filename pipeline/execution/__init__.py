"""Running networks: devices, compiled graphs, and one runner for threads, GPUs and a Dask cluster."""
