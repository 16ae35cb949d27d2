"""`manage.py latchwork ...`: the `latchwork` command, with the project's client."""

import argparse
import sys
from contextlib import redirect_stdout, suppress
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from django.db import Error, connections

from latchwork import Client, LatchworkError
from latchwork._cli.app import app
from latchwork._cli.command import Options
from latchwork.django._client import client
from latchwork.django._relay import relays

_DJANGOS_OPTIONS = "--settings", "--pythonpath"
_WITH_A_VALUE = "--url", "--namespace", "--replicas"


class _ProjectOptions(Options):
    def client(self) -> Client:
        """With the project's settings, but for those that the command line gives."""
        project = client()._hub.settings
        return Client(
            self.url or project.url,
            namespace=self.namespace or project.namespace,
            replicas=project.replicas if self.replicas is None else self.replicas,
            allow_eviction=self.allow_eviction or project.allow_eviction,
            redis_options=None if self.url else project.redis_options,
        )


class Command(BaseCommand):
    help = "Run latchwork's worker, or look at and mend its locks, queues and jobs. See `latchwork --help`."
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Django's parser would take `--help` and `--version` for itself. It has already acted on its own options."""
        words, own = iter(argv[2:]), []
        for word in words:
            if word == "--":
                own += [word, *words]
            elif word in _DJANGOS_OPTIONS:
                next(words, None)
            elif word.partition("=")[0] not in _DJANGOS_OPTIONS:
                own.append(word)
        try:
            self._run(own)
        except CommandError as error:
            self.stderr.write(str(error))
            sys.exit(error.returncode)

    def handle(self, *args: str, **options: Any) -> None:
        try:
            with redirect_stdout(options.get("stdout") or sys.stdout):
                self._run(list(args))
        except SystemExit as ended:
            if ended.code:
                raise CommandError(f"latchwork ended with status {ended.code}") from None

    def _run(self, args: list[str]) -> None:
        at = 0  # the command's place, after any global options
        while at < len(args) and args[at].startswith("-"):
            at += 2 if args[at] in _WITH_A_VALUE else 1
        if args[at : at + 1] == ["run"]:
            self.check()
            connections.close_all()  # this thread has no more use for them
            args.insert(at + 1, "latchwork.django:lw")
        elif args[at : at + 1] == ["doctor"]:
            _count_outboxes()
        app(args, prog_name="manage.py latchwork", obj=_ProjectOptions())


def _count_outboxes() -> None:
    for relay in relays().values():
        try:
            with suppress(LatchworkError):  # doctor is about to say what is wrong with the server
                relay.count()
        except Error as error:
            print(f"{relay.label} cannot be read: {error}", file=sys.stderr)
