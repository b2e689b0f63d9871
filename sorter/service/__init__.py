"""The line as a system service: its main loop, installation, diagnostics, metrics and MQTT."""
