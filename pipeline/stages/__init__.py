"""The order of work: each stage is a plain function, under a thin command."""
