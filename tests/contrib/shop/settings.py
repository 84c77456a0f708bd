import os
from urllib.parse import urlsplit

_url = urlsplit(os.environ["SHOP_DATABASE"])
_server = {
    "ENGINE": "django.db.backends.postgresql",
    "HOST": _url.hostname,
    "PORT": _url.port,
    "USER": _url.username,
    "NAME": _url.path[1:],
}
_ages = {
    "default": {},
    "kept": {"CONN_MAX_AGE": None},
    "checked": {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True},
}
DATABASES = {name: {**_server, **age, "OPTIONS": {"application_name": name}} for name, age in _ages.items()}
INSTALLED_APPS = ["tests.contrib.shop"]
