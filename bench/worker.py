"""The worker process of any engine: `python -m bench.worker MODULE SETUP_JSON`."""

import importlib
import json
import sys
from contextlib import suppress

import uvloop

from bench.rig import Setup

if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        uvloop.run(importlib.import_module(sys.argv[1]).serve(Setup(**json.loads(sys.argv[2]))))
