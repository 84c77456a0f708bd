"""The pytest plugin. Pytest imports it in every project, so it must load quickly."""
