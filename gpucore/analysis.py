"""The one pipeline from dump files to a report."""
