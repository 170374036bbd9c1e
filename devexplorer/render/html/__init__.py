"""Records as HTML, the same for the live widget, the static output and the saved page."""
