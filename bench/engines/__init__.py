"""A module per engine: its workflows, `serve` for the worker process, and a `Client`.

Every engine defines the same workflows, with async steps that do no work:

- `steps(n)` runs n steps and returns n.
- `wait(key)` waits for one signal and reports when it woke.
- `hold(key)` waits likewise, but leaves nothing of the harness in the worker's memory.
- `chain(n)` takes n signals and reports each time that it is ready for the next.
- `nap(key)` sleeps for a second and reports when it woke.
"""
