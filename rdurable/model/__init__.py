"""Values, errors, limits and settings. Nothing here talks to Redis or imports the rest of rdurable."""
