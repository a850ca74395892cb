"""The release's number, apart from the top package so that every layer can import it."""

__version__ = "0.2.0"
