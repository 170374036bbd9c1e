"""What each view shows, as rows, sentences and geometry that HTML, text and figures share."""
