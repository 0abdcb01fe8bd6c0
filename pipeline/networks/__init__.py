"""The networks. `table/` describes each without importing torch, so a compiled run starts without it."""
