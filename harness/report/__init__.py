"""Terminal tables, JSON and the HTML page: the only code that prints."""
