"""Shows reports as tables in a terminal and as HTML pages."""
