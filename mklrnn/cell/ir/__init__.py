"""What a cell is made of: sizes, windows and nodes, and the layout of its arguments."""
