"""Checks that workflow code is safe to replay, for `rdurable check`."""
