"""The command line. Commands import their modules lazily, so that `--help` is fast."""

import errno
import io
import logging
import sys
from typing import Any

import click

from sorter.cli import bench, board, calibration, demo, detector, init, models, service, sorting, teach
from sorter.cli.interpreter import configure_interpreter
from sorter.errors import InputError

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_COMMAND_MODULES = (demo, init, service, sorting, calibration, models, teach, detector, board, bench)


class _InputException(click.ClickException):
    exit_code = 2


class _CommandGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _InputException(str(error)) from error
        except click.BadParameter as error:
            if isinstance(error, click.MissingParameter):  # Keep the usage text for this error only.
                raise
            raise _InputException(error.format_message()) from error
        except OSError as error:
            # Status 2 tells systemd not to restart a line, but this error may be temporary.
            if ctx.invoked_subcommand == "run" or not (error.filename or error.errno in _DISK_FULL_ERRNOS):
                raise
            raise _InputException(
                f"{error.filename or 'The output'}: cannot be used ({error.strerror}). "
                "Check the name, the permissions and the free space."
            ) from error


@click.group(cls=_CommandGroup, commands=[command for module in _COMMAND_MODULES for command in module.COMMANDS])
@click.version_option(package_name="sorter")
def main() -> None:
    """Sort dates on a conveyor: detect, measure, classify, divert."""
    logging.basicConfig(format="%(levelname)s %(message)s")
    logging.getLogger("sorter").setLevel(logging.INFO)  # At this level, libraries would log every request.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A file's name may be in another encoding than the terminal's.
    configure_interpreter()
