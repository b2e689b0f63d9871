"""Settings for records, reject alarms, metrics and MQTT."""

from pydantic import Field, field_validator

from sorter.settings.reader import Integer, OneOrMany, RelativePath, StrictModel, make_validation_error


class RecordsSettings(StrictModel):
    folder: RelativePath | None = None  # Default: NAME.records beside NAME.yaml.
    max_mb: float = Field(default=2000, ge=1, le=1e7)
    """Above this size, the oldest fruit rows are deleted. Batch totals are kept."""
    alarm_seconds: float = Field(default=5, ge=0, le=60)
    """The length of video that is kept from before each alarm. 0 disables the encoding."""
    alarm_clips: Integer = Field(default=20, ge=1, le=10_000)


class RejectSettings(StrictModel):
    outlets: OneOrMany[str] = ()  # Outlets that count as rejects, besides the belt's end.
    rise_pct: float = Field(default=25, gt=0, le=100)
    """The increase in the rate of uncertain or rejected fruit, in percentage points, that raises an alarm."""


class MetricsSettings(StrictModel):
    port: Integer = Field(ge=0, le=65_535)
    host: str = Field(default="127.0.0.1", min_length=1)


class MqttSettings(StrictModel):
    host: str = Field(min_length=1)
    port: Integer = Field(default=1883, ge=1, le=65_535)
    topic: str = Field(min_length=1)  # This line's topic prefix, such as packhouse/line1.
    username: str | None = None
    password_file: RelativePath | None = None
    ca_file: RelativePath | None = None
    """Enables TLS. The broker's certificate must be signed by this authority."""

    @field_validator("topic")
    @classmethod
    def _check_topic_prefix(cls, topic: str) -> str:
        if "#" in topic or "+" in topic or topic.endswith("/"):
            raise make_validation_error("should be like packhouse/line1, without # or +, and with no / at its end.")
        return topic
