"""What every command shares: its options, its engine, and how it fails."""

import asyncio
import atexit
import inspect
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, is_dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer import Argument, Option
from typer.core import TyperCommand, TyperOption

from ..model.durations import format_duration
from ..model.errors import RDurableError
from ..model.missing import left_out, noting_missing
from .completion import run_ids
from .output import complain, note, warn

if TYPE_CHECKING:
    from ..client.engine import Engine

F = TypeVar("F", bound=Callable[..., Any])

SHARED = "Connection"
Url = Annotated[
    str | None,
    Option(
        "--url",
        metavar="URL",
        help="Default: $RDURABLE_URL, else redis://localhost:6379.",
        rich_help_panel=SHARED,
    ),
]
Namespace = Annotated[
    str | None,
    Option(metavar="NAME", help="Default: $RDURABLE_NAMESPACE, else 'default'.", rich_help_panel=SHARED),
]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Run = Annotated[str, Argument(metavar="RUN", help="The run's id.", autocompletion=run_ids)]
App = Annotated[str, Argument(metavar="APP", help="A file, a module, or module:engine.")]

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="New here? Try [bold]rdurable demo[/]. Every command's --help has an example.",
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("rdurable", version("rdurable"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Durable workflows for Python that need nothing but Redis."""


@dataclass(frozen=True)
class Target:
    url: Url = None
    namespace: Namespace = None


class _Command(TyperCommand):
    """Refuses an option that is given twice with different values. Typer would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        single = [each for each in self.params if isinstance(each, TyperOption) and not each.multiple]
        # A first parse, in which every option gathers all its values.
        gathering = copy(self)
        gathering.params = [copy(each) for each in self.params]
        for each in gathering.params:
            each.multiple = isinstance(each, TyperOption)
        given, _, _ = gathering.make_parser(ctx).parse_args([*args])
        for option in single:
            if len(set(given.get(option.name or "", ()))) > 1 and not ctx.resilient_parsing:
                ctx.fail(
                    f"{option.opts[0]} is given more than once, with different values. It takes only one."
                )
        return super().parse_args(ctx, args)


def command(panel: str, *examples: str, name: str | None = None) -> Callable[[F], F]:
    """Register a command.

    A parameter whose type is a dataclass stands for one option per field. An `async def` gets `--url`
    and `--namespace`, and their engine as its first argument.
    """

    def register(fn: F) -> F:
        own = dict(inspect.signature(fn).parameters)
        groups = {key: p.annotation for key, p in own.items() if is_dataclass(p.annotation)}
        if connects := inspect.iscoroutinefunction(fn):
            del own["engine"]
            groups["target"] = Target
        fields = {key: inspect.signature(cls).parameters for key, cls in groups.items()}  # type: ignore[arg-type]
        flat = [p for key, p in own.items() if key not in groups]
        flat += [p for group in fields.values() for p in group.values()]

        def call(**given: Any) -> None:
            for key, cls in groups.items():
                given[key] = cls(**{field: given.pop(field) for field in fields[key]})  # type: ignore[operator]
            with reporting():
                asyncio.run(_connected(fn, **given)) if connects else fn(**given)

        call.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
        call.__annotations__ = {p.name: p.annotation for p in flat}
        epilog = "\n".join(f"[dim]$[/] rdurable {example}" for example in examples)
        app.command(name or fn.__name__, cls=_Command, help=fn.__doc__, epilog=epilog, rich_help_panel=panel)(
            call
        )
        return fn

    return register


async def _connected(fn: Callable[..., Any], target: Target, **given: Any) -> None:
    from ..client.engine import Engine

    async with Engine(target.url, namespace=target.namespace) as engine:
        asyncio.get_running_loop().call_later(1, _explain_delay, engine)
        with noting_missing() as missing:
            try:
                await fn(engine, **given)
            finally:
                if missing:
                    warn(left_out(missing))


def _explain_delay(engine: "Engine") -> None:
    from ..client.core import internals

    client = internals(engine)
    if client.store().has_failed():
        note(f"Redis is not answering. Trying for up to {format_duration(client.settings.request_timeout)}.")


@contextmanager
def reporting() -> Iterator[None]:
    """Turn a mistake into a message, with status 2 for bad usage and 1 for a failed operation."""
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has seen enough, and typer leaves quietly
    except (ValueError, RDurableError, OSError, ImportError) as error:  # the last names a missing extra
        complain(str(error))
        sys.exit(2 if isinstance(error, ValueError) else 1)


def blame(error: BaseException) -> str:
    """Describe an exception from the user's code by its last line there, in place of a traceback."""
    if isinstance(error, SyntaxError):
        return f"{short_path(error.filename or '?')}:{error.lineno}: SyntaxError: {error.msg}"
    libraries = ("<", str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib")))
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(libraries)]
    place = f"{short_path(frames[-1].filename)}:{frames[-1].lineno}: " if frames else ""
    return f"{place}{type(error).__name__}: {error}"


def short_path(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)


def need(extra: str, what: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise RDurableError(f"{what} needs the {extra} extra: pip install 'rdurable[{extra}]'")


def run_program(program: Callable[[], object]) -> None:
    """Run `program` and exit, even if a step's thread is still busy: Python would wait for it for ever."""
    sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    try:
        program()
        sys.exit(0)
    except SystemExit as leaving:
        if sum(not thread.daemon for thread in threading.enumerate()) > 1:
            atexit._run_exitfuncs()  # noqa: SLF001  (os._exit skips them, and there is no public call)
            with suppress(OSError):
                sys.stdout.flush()
            os._exit(leaving.code if isinstance(leaving.code, int) else 1)
        raise
