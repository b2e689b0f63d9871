"""The JSON API, with one module for each console page. No handler runs in the line thread."""
