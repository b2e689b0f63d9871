"""Installs a line as a systemd service."""

import os
import re
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

from sorter.errors import InputError
from sorter.files import write_atomically
from sorter.runtime.resources import open_resources
from sorter.settings.line import LiveSettings
from sorter.settings.reader import read_yaml
from sorter.settings.yaml_io import dump_yaml

_SYSTEM_FILE_DIRECTORIES = {
    "sorter@.service": "etc/systemd/system",
    "70-sorter.rules": "etc/udev/rules.d",
    "sorter.conf": "etc/sysusers.d",
}
_SECRET_FILES = (
    ("mqtt", "password_file", "mqtt-password"),
    ("mqtt", "ca_file", "mqtt-ca.pem"),
    ("console", "password_file", "console-password"),
    ("console", "view_password_file", "console-view-password"),
    ("console", "certificate_file", "console-certificate.pem"),
    ("console", "key_file", "console-key.pem"),
)
_HIDDEN_DIRECTORIES = ("/home", "/root", "/tmp", "/var/tmp", "/run/user")  # By ProtectHome and PrivateTmp.


def install_line(config_path: Path, name: str, root: Path) -> str:
    """If `root` is not /, only write the files. Return a message for the user."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise InputError(f"--name {name}: use only the letters a to z, digits, - and _.")
    line_directory, is_live_system = root / "var/lib/sorter" / name, root.resolve() == Path("/")
    installed_path = line_directory / "line.yaml"
    is_reinstall = config_path.resolve() == installed_path.resolve()
    if installed_path.exists() and not is_reinstall:
        raise InputError(f"{installed_path}: exists already. Edit it and give it as --config, or change --name.")
    line_files = {} if is_reinstall else _bundle_line_files(read_yaml(config_path, LiveSettings))
    if is_live_system:
        _require_live_system()
    try:
        for file_name, directory in _SYSTEM_FILE_DIRECTORIES.items():
            text = (files("sorter.systemd") / file_name).read_text(encoding="utf-8")
            command = f'"{sys.executable.replace("%", "%%")}" -m sorter'
            _write_file(root / directory / file_name, text.replace("/usr/bin/env sorter", command).encode())
        line_directory.parent.mkdir(parents=True, exist_ok=True)
        line_directory.mkdir(0o750, exist_ok=True)
        for file_name, content in line_files.items():
            _write_file(line_directory / file_name, content)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be written ({error.strerror}). Run this with sudo.") from error
    if not is_live_system:
        return f"The service's files are below {root}, and the line's settings in {line_directory}."
    _run_command("systemd-sysusers", "sorter.conf")
    _run_command("chown", "-R", "sorter:sorter", str(line_directory))
    _run_command("udevadm", "control", "--reload")
    _run_command("udevadm", "trigger", "--subsystem-match=tty", "--subsystem-match=usb")
    _run_command("systemctl", "daemon-reload")
    _run_command("systemctl", "enable", f"sorter@{name}")
    _run_command("systemctl", "restart", f"sorter@{name}")
    return f"The line is running from {installed_path}. Check it with: systemctl status sorter@{name}"


def _bundle_line_files(settings: LiveSettings) -> dict[str, bytes]:
    """The service cannot read home directories, so files are copied. line.yaml is last: it marks a full install."""
    if settings.records.folder:
        raise InputError("records.folder: the service may only write to its own directory. Remove this setting.")
    with open_resources(settings.model_copy(update={"backend": "onnxruntime"})) as resources:
        values, contents = resources.bundle_files(settings.model_dump(mode="json", exclude_defaults=True))
    for section, setting, name in _SECRET_FILES:
        if path := getattr(getattr(settings, section), setting, None):
            if not path.is_file():
                raise InputError(f"{section}.{setting}: {path} does not exist. Check the name.")
            contents[name], values[section][setting] = path.read_bytes(), name
    return contents | {"line.yaml": dump_yaml(values).encode()}


def _require_live_system() -> None:
    if os.geteuid() or not shutil.which("systemctl") or not Path("/run/systemd/system").is_dir():
        raise InputError("Installing needs root, on a computer that runs systemd. Use sudo, or --root for an image.")
    for path in (Path(sys.executable), Path(sys.executable).resolve(), Path(__file__).resolve()):
        if any(path.is_relative_to(directory) for directory in _HIDDEN_DIRECTORIES):
            raise InputError(f"{path}: is hidden from the service. Install in /opt/sorter, with the system's Python.")


def _write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def _run_command(*command: str) -> None:
    try:
        result = subprocess.run(command, capture_output=True, text=True)
    except OSError as error:
        raise InputError(f"{command[0]}: cannot be run ({error.strerror}). Install it.") from error
    if result.returncode:
        raise InputError(f"`{' '.join(command)}` failed: {result.stderr.strip()}")
