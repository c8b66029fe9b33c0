"""From a cell to C++ and a plan."""
