"""Who keeps each array alive: roots, the graph from them to the arrays, and its summary."""
