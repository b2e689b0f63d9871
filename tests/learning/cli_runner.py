from click.testing import CliRunner

from sorter.cli import main


def invoke_cli(*arguments, status=0):
    """Run a command in this process, which avoids importing the libraries again, and check its exit status."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
