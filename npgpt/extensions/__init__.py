"""What came after the paper, a file each. Like the method, these need only NumPy."""
