"""The derivatives of a cell, which are cells too."""
