"""Options and help that several commands share."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import click

from shardkit.errors import UsageError
from shardkit.storage.command_line import parse_settings

as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object."
)
_STORAGE_FLAGS = [
    click.option(
        "--endpoint-url",
        metavar="URL",
        help="The S3 server, if it is not the one in your AWS settings.",
    ),
    click.option("--anon", is_flag=True, help="Send no credentials, for a public bucket."),
    click.option(
        "--storage-option",
        metavar="KEY=VALUE",
        multiple=True,
        help="A setting of the store: requester_pays=true. May repeat.",
    ),
]


def storage(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags that configure a store. The command receives them as `storage_options`."""

    @wraps(command)
    def with_storage_options(
        endpoint_url: str | None, anon: bool, storage_option: Sequence[str], **others: Any
    ) -> None:
        settings = parse_settings(storage_option, "--storage-option")
        for key, value in {"endpoint_url": endpoint_url, "anon": anon}.items():
            if value and settings.setdefault(key, value) != value:
                flag = "--" + key.replace("_", "-")
                raise UsageError(f"{flag} and --storage-option {key}= disagree. Give only one.")
        command(storage_options=settings or None, **others)

    for flag in reversed(_STORAGE_FLAGS):
        flag(with_storage_options)
    return with_storage_options


def examples(*commands: str) -> str:
    """Return the end of a command's help. Its first line keeps click from wrapping it."""
    return "\n".join(["\b", "Examples:", *(f"  {command}" for command in commands)])


class SectionOption(click.Option):
    def __init__(self, *arguments: Any, section: str, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.section = section


class SectionedCommand(click.Command):
    """Its help lists each `SectionOption` under a heading."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                sections[getattr(parameter, "section", "Options")].append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)
