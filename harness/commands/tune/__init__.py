"""`harness tune`: search each shape's tiles, and write the next version with the best ones."""
