"""Settings for the operator's console."""

from ipaddress import ip_address

from pydantic import Field, field_validator, model_validator

from sorter.settings.reader import Integer, OneOrMany, RelativePath, StrictModel, make_validation_error


class ConsoleSettings(StrictModel):
    port: Integer = Field(default=8080, ge=0, le=65_535)
    host: str = "127.0.0.1"  # The listening address. 0.0.0.0 is every interface.
    names: OneOrMany[str] = ()
    """Accepted host names, besides this computer's addresses, its host name and localhost."""
    password_file: RelativePath | None = None  # For read-write access.
    view_password_file: RelativePath | None = None  # For read-only access.
    certificate_file: RelativePath | None = None
    key_file: RelativePath | None = None

    @field_validator("host")
    @classmethod
    def _normalize_host(cls, host: str) -> str:
        try:
            return str(ip_address("127.0.0.1" if host == "localhost" else host))
        except ValueError:
            message = "should be an address, such as 127.0.0.1 or 0.0.0.0. Put host names under names."
            raise make_validation_error(message) from None

    @model_validator(mode="after")
    def _check_credentials(self) -> "ConsoleSettings":
        if not self.password_file and (self.allows_remote_access or self.view_password_file):
            message = "is missing. Others can reach this console, so give a file with a password."
            raise make_validation_error(message, "password_file")
        if bool(self.certificate_file) != bool(self.key_file):
            raise make_validation_error("goes together with key_file. Give both, or neither.", "certificate_file")
        return self

    @property
    def allows_remote_access(self) -> bool:
        """`names` on a loopback address imply a reverse proxy, which also allows remote access."""
        return not ip_address(self.host).is_loopback or bool(self.names)
