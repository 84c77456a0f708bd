"""Executes runs: claims, step attempts, warm runs, the lease and the timers."""
