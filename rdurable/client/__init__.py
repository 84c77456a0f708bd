"""What callers use from outside a workflow: the engine, its handles, and their blocking twins."""
