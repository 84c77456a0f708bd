"""For a worker of the first release."""

import os

import rdurable


@rdurable.workflow
async def shows(ctx, value):
    # In the body, so that it has happened before any commit can be refused.
    with open(os.environ["SEEN"], "a") as file:
        file.write(str(value))
