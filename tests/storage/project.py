"""A Django project for a child process. The dump of format 2 has the paths of the tasks in `tasks.py`."""

import django
from django.conf import settings
from django.core.management import call_command

from tests.storage.dump import FOR_GOOD


def set_up(url, database):
    """Migrates the SQLite file `database`, and returns the project's client and its tasks."""
    backend = {"BACKEND": "latchwork.django.tasks.Backend", "QUEUES": ["default"]}
    settings.configure(
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": database}},
        INSTALLED_APPS=["latchwork.django"],
        LATCHWORK={"URL": url},
        TASKS={
            "default": backend | {"OPTIONS": {"retain": FOR_GOOD}},
            "committed": backend | {"OPTIONS": {"retain": FOR_GOOD, "outbox": True}},
        },
        USE_TZ=True,
    )
    django.setup()
    call_command("migrate", verbosity=0)

    from latchwork.django import lw
    from tests.storage import tasks

    return lw, tasks
