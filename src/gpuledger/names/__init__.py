"""What the names of kernels and ranges say: families, labels and categories. These functions take only text."""
