"""Records as pandas tables, matplotlib figures, HTML and plain text."""
