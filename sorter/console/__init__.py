"""The operator's console: a JSON API for a running line, and the web pages that use it."""
