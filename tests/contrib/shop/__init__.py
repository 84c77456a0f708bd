"""A Django project. It is set up only in the worker that test_django.py starts."""
