"""What rows of thousands of columns need: sparse arithmetic, subspaces, and their own C update."""
